"""Safe printing of untrusted text. A robot's install has no rich, so this module must not import it."""


def sanitize_text(text: str, replacement: str = " ") -> str:
    """Replace unprintable characters, since text from robots, bags and servers may contain escape codes."""
    return "".join(character if character.isprintable() else replacement for character in text)
