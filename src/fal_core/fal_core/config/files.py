"""Reading and writing config files, with errors that name the key."""

import difflib
import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo
from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.constructor import DuplicateKeyError

from fal_core.errors import InputError
from fal_core.utils.files import write_durably
from fal_core.utils.text import decode_text, read_text

MAX_YAML_BYTES = 1 << 20
SECRET_KEYS = ("token", "key", "database", "files")
INDENT = "  "
DEFAULTS_HEADER = "# A key after a # shows its default. To change it, remove the # and edit the value."

ConfigT = TypeVar("ConfigT", bound=BaseModel)


def read_yaml(path: Path) -> Any:
    """Parse the YAML file at `path`. Raises InputError, which never quotes the file's content."""
    if not path.is_file():
        raise InputError(f"{path} does not exist, or is not a file")
    if path.stat().st_size > MAX_YAML_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_YAML_BYTES} bytes")
    text = read_text(path)
    try:
        return YAML(typ="safe", pure=True).load(text)
    except YAMLError as error:
        # The library's own message quotes the line, which may hold a secret.
        mark = getattr(error, "problem_mark", None)
        if mark is None:
            raise InputError(f"{path} is not text; save it as UTF-8") from None
        problem = "a key is given twice" if isinstance(error, DuplicateKeyError) else error.problem  # type: ignore[attr-defined]
        has_invalid_spaces = "\t" in text or "\N{NO-BREAK SPACE}" in text
        hint = ". Use plain spaces, not tabs or no-break spaces" if has_invalid_spaces else ""
        raise InputError(f"{path}, line {mark.line + 1}, is not valid YAML: {problem}{hint}") from None


def read_config(schema: type[ConfigT], path: Path) -> ConfigT:
    """Read the YAML file at `path` and validate it against `schema`."""
    return validate_config(schema, read_yaml(path), str(path))


def validate_config(schema: type[ConfigT], values: Any, source: str) -> ConfigT:
    """Validate `values` against `schema`. Raises InputError, naming `source` and up to three invalid keys."""
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        problems = error.errors()
        # A misspelled key is also reported as a missing key, which is redundant.
        unknown_keys = [problem for problem in problems if problem["type"] == "extra_forbidden"]
        messages = [_format_problem(schema, problem) for problem in (unknown_keys or problems)[:3]]
        raise InputError(f"{source}: {'; '.join(messages)}") from None


def override_config(config: ConfigT, source: str, **sections: Mapping[str, Any]) -> ConfigT:
    """Return a validated copy of `config` with the keys in `sections` replaced. Errors name `source`."""
    values = config.model_dump()
    for name, changes in sections.items():
        values[name] |= changes
    return validate_config(type(config), values, source)


def write_config(path: Path, config: BaseModel, comment_out_defaults: bool = False) -> None:
    """Write `config` to `path` as YAML, with each key's description as a comment.

    With `comment_out_defaults`, the file follows the defaults of whichever version reads it.
    """
    header = [DEFAULTS_HEADER] if comment_out_defaults else []
    lines = [*header, *_iter_commented_lines(config, comment_out_defaults)]
    write_durably(path, "\n".join(lines).lstrip().encode() + b"\n")


def patch_config_text(content: bytes, section: str, changes: Mapping[str, Any]) -> bytes:
    """Return the YAML `content` with `changes` applied to `section`, preserving comments and key order."""
    yaml, output = YAML(), io.BytesIO()
    yaml.preserve_quotes, yaml.width = True, 1000
    yaml.representer.add_representer(
        type(None), lambda dumper, _: dumper.represent_scalar("tag:yaml.org,2002:null", "null")
    )
    text = decode_text(content, "the config file")
    values = (yaml.load(text) or {}).get(section)
    if values is None or values.lc.col == len(INDENT):
        text = _uncomment_keys(text, section, changes.keys() - (values or {}).keys())
    if (document := yaml.load(text)) is None:
        document = {}
        output.write(text.encode() + b"\n")  # the parser drops comments that have no key to attach to
    document[section] = document.get(section) or {}
    document[section].update(changes)
    yaml.dump(document, output)
    # Keys could not be added or uncommented below a section that says `null`.
    return re.sub(rb"(?m)^(\w+): null\b", rb"\1:", output.getvalue())


def render_config_reference(schema: type[BaseModel], prefix: str = "") -> str:
    """Return the keys of `schema`, each preceded by `prefix`, as a Markdown table."""
    rows = ["| Key | Default | Meaning |", "|---|---|---|"]
    for key, field in _iter_fields(schema, prefix):
        if not isinstance(field.default, BaseModel):
            default = "required" if field.is_required() else f"`{json.dumps(field.default)}`"
            rows.append(f"| `{key}` | {default} | {field.description} |")
    return "\n".join(rows)


def _uncomment_keys(text: str, section: str, keys: Iterable[str]) -> str:
    """Activate the defaults of `keys` that `write_config` commented out in `section`."""
    for key in keys:
        text = re.sub(rf"(?m)^({section}:.*\n(?:[ #].*\n|\r?\n)*?{INDENT})#(?={key}: )", r"\1", text, count=1)
    return text


def _iter_fields(schema: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    for name, field in schema.model_fields.items():
        yield prefix + name, field
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            yield from _iter_fields(field.annotation, f"{prefix}{name}.")


def _iter_commented_lines(config: BaseModel, comment_out_defaults: bool, indent: str = "") -> Iterator[str]:
    json_values = config.model_dump(mode="json")
    for name, field in type(config).model_fields.items():
        value = getattr(config, name)
        if isinstance(value, BaseModel):
            yield from ("", f"{indent}# {field.description}", f"{indent}{name}:")
            yield from _iter_commented_lines(value, comment_out_defaults, indent + INDENT)
        else:
            yield f"{indent}# {field.description}"
            marker = "#" if comment_out_defaults and value == field.default else ""
            yield f"{indent}{marker}{name}: {json.dumps(json_values[name], ensure_ascii=False)}"


def _format_problem(schema: type[BaseModel], problem: Mapping[str, Any]) -> str:
    key = ".".join(map(str, problem["loc"]))
    if problem["type"] == "extra_forbidden":
        if "camera_options" in problem["loc"]:
            return f"unknown key {key!r}; a camera's options are encoding and levels"
        known_keys = [known for known, _ in _iter_fields(schema)]
        # A valid name in the wrong section usually results from wrong indentation.
        same_name = [known for known in known_keys if known.rpartition(".")[2] == problem["loc"][-1]]
        suggestion = (same_name or difflib.get_close_matches(key, known_keys, n=1, cutoff=0))[0]
        return f"unknown key {key!r}; did you mean {suggestion!r}?"
    if problem["type"] == "missing":
        return f"{key} is missing"
    if problem["type"] == "model_type":
        hint = (
            ", with plain spaces, not no-break spaces"
            if "\N{NO-BREAK SPACE}" in str(problem["input"])
            else ""
        )
        return f"{key or 'the file'} must hold lines of the form 'key: value'{hint}"
    message, value = problem["msg"].removeprefix("Value error, "), problem["input"]
    # A value with an @ may be a URL with a password under the wrong key.
    may_be_secret = key.rpartition(".")[2] in SECRET_KEYS or "@" in str(value)
    show_value = isinstance(value, str | int | float) and not may_be_secret
    return f"{key}: {message}" + (f" (got {value!r})" if show_value else "")
