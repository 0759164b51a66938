"""Prints the report of `fal classes`."""

from typing import Any

from fal_bringup.cli.tables import Columns, print_table

PARTIAL_COVERAGE_HINT = (
    "A label that does not cover a class is not used to train or evaluate that class. To extend a label, save"
    " it again in the web app, or import a dataset that names the class."
)


def print_classes(report: dict[str, Any]) -> None:
    """Print the result of `get_coverage_report` as a table, with a hint if a label lacks a class."""
    columns: Columns = {
        "id": lambda row: row["id"],
        "class": lambda row: row["name"],
        "training labels that cover it": lambda row: f"{row['train']:,} of {report['train']:,}",
        "validation labels": lambda row: f"{row['validation']:,} of {report['validation']:,}",
    }
    print_table(columns, report["classes"])
    if any(
        row[purpose] < report[purpose] for row in report["classes"] for purpose in ("train", "validation")
    ):
        print(PARTIAL_COVERAGE_HINT)
