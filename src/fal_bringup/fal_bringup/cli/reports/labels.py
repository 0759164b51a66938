"""Builds and prints the reports of `fal dataset add`, `fal labels import` and `fal labels sync`."""

import json
import sys
from typing import TYPE_CHECKING, Any

from fal_bringup.cli.terminal import sanitize_text

if TYPE_CHECKING:
    from fal_cloud.labeling.imports import ImportResult
    from fal_cloud.labeling.label_studio.synchronizer import SyncResult

Report = dict[str, Any]

MAX_PRINTED_WARNINGS = 20
SUMMARY_LINE = "Labels: {labeled} for training and {validation} for validation. New or changed: {changed}."
# Each line is printed only if its count is nonzero.
COUNT_LINES = {
    "boxes": "Boxes: {boxes}.",
    "empty": "Frames with no objects: {empty}.",
    "skipped": "Skipped by the labeler: {skipped}.",
    "corrected_since": "Not imported, because they were corrected in fal later: {corrected_since}.",
    "unconfirmed": "Not imported, because they are empty or equal to the pre-label: {unconfirmed}."
    " If a person reviewed every frame, import again with --reviewed.",
    "not_extended": "Unchanged, so they still do not cover all of the dataset's classes: {not_extended}."
    " If a person checked them for every class, import them with --reviewed.",
    "left_in_queue": "Still in the queue: {left_in_queue}.",
    "pushed": "Sent to Label Studio: {pushed}.",
    "refreshed": "Pre-labels updated: {refreshed}.",
    "removed": "Tasks removed: {removed}.",
    "unfinished": "Unfinished tasks: {unfinished}, at {project_url}",
}
CHANGE_COUNT_KEYS = ("changed", "skipped", "pushed", "refreshed", "removed")


def build_import_report(result: "ImportResult") -> Report:
    """Return the `--json` object of an import. Each integer field of `result` becomes a key."""
    counts = {name: value for name, value in vars(result).items() if isinstance(value, int)}
    return {
        "labeled": result.frames["train"],
        "validation": result.frames["validation"],
        **counts,
        "warnings": [f"Rejected {problem}" for problem in result.held],
    }


def build_sync_report(result: "SyncResult") -> Report:
    """Return the `--json` object of a Label Studio sync."""
    report = build_import_report(result.imported)
    del report["left_in_queue"]
    return report | {name: value for name, value in vars(result).items() if name != "imported"}


def has_changes(report: Report, previous: Report) -> bool:
    """Return whether a sync changed anything, or has other warnings than the `previous` one."""
    return any(report[name] for name in CHANGE_COUNT_KEYS) or report["warnings"] != previous["warnings"]


def print_report(report: Report, as_json: bool) -> None:
    if as_json:
        print(json.dumps(report))
        return
    lines = [SUMMARY_LINE, *(line for name, line in COUNT_LINES.items() if report.get(name))]
    print("\n".join(lines).format(**report), flush=True)
    for warning in report["warnings"][:MAX_PRINTED_WARNINGS]:
        print(sanitize_text(warning, "?"), file=sys.stderr)
    if (omitted_count := len(report["warnings"]) - MAX_PRINTED_WARNINGS) > 0:
        print(f"Rejected {omitted_count} more. --json lists them all.", file=sys.stderr)
