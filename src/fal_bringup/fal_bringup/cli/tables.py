"""Terminal tables."""

from collections.abc import Callable, Iterable
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from fal_bringup.cli.terminal import sanitize_text

Row = dict[str, Any]
Columns = dict[str, Callable[[Row], object]]  # maps a header to the function that gets its cell from a row

CONSOLE_WIDTH = 200  # a table truncated to a narrow terminal would lose digits
TEXT_HEADERS = {
    *("class", "policy", "topic", "content", "read", "robot", "link", "problem"),
    *("architecture", "provenance", "gate", "reason"),
}


def print_table(columns: Columns, rows: Iterable[Row], empty_message: str = "") -> None:
    """Print `rows` on stdout, or `empty_message` if there are none."""
    headers = [Column(name, justify="left" if name in TEXT_HEADERS else "right") for name in columns]
    table = Table(*headers, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for row in rows:
        table.add_row(*(_format_cell(get_value(row)) for get_value in columns.values()))
    Console(width=CONSOLE_WIDTH).print(table if table.row_count else empty_message, "")


def _format_cell(value: object) -> Text:
    return Text(sanitize_text(f"{value:,}" if isinstance(value, int) else str(value)))
