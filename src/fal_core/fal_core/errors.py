"""The error type for invalid input, and the mapping of errors to exit statuses."""

import io
import sys
from collections.abc import Callable
from typing import NoReturn

BAD_INPUT_STATUS = 2
INTERRUPTED_STATUS = 130


class InputError(ValueError):
    """Invalid input that the user can fix. The message names the cause and is shown without a traceback."""


def run_and_exit(program: Callable[[], int | None]) -> NoReturn:
    """Exit with the status that `program` returns. An InputError or OSError is printed as one line."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # the terminal's encoding may not cover all names
    try:
        sys.exit(program())
    except (InputError, OSError) as error:
        print(f"fal: {error}", file=sys.stderr)
        sys.exit(BAD_INPUT_STATUS)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED_STATUS)
