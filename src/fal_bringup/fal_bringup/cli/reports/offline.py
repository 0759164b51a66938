"""Prints the results of `fal inspect`, `fal pick` and `fal compare`, given their `--json` objects."""

import itertools
import sys
from pathlib import Path
from typing import Any

from fal_bringup.cli.tables import Columns, print_table
from fal_bringup.cli.terminal import sanitize_text

Result = dict[str, Any]

TOPIC_COLUMNS: Columns = {
    "topic": lambda row: row["name"],
    "messages": lambda row: row["count"],
    "content": lambda row: row["encoding"] or row["type"],
    "read": lambda row: "yes" if row["chosen"] else f"no: {row['why_not'] or 'not in --topic'}",
}


def print_topics(result: Result, output_directory: Path | None) -> None:
    for source, topics in itertools.groupby(result["topics"], lambda topic: topic["source"]):
        print(sanitize_text(source))
        print_table(TOPIC_COLUMNS, topics)
    frame_count = result["frames"]
    print(
        f"Saved {frame_count} frames in {output_directory}." if output_directory else f"{frame_count} frames."
    )
    _print_warnings(result)


def print_picks(result: Result) -> None:
    print("Read {read} frames, and picked {picked} into the queue.".format(**result))
    if result["blank"] or result["blurred"]:
        print("Skipped {blank} blank and {blurred} blurred frames (robot.skip_poor_frames).".format(**result))
    if result["picked"] < result["budget"]:
        print("No other frame adds anything to those that are picked, queued or labeled.")
    if result["folder"]:
        print("They are in {folder}, with contact-sheet.jpg and picks.csv.".format(**result))
        print("Label them, and import the labels with `fal labels import`.")
    _print_warnings(result)


def print_comparison(result: Result, output_directory: Path) -> None:
    from fal_offline.compare.report import REPORT_FILENAME, format_estimate, format_saving

    columns: Columns = {
        "policy": lambda row: row["name"],
        result["measure"]: lambda row: format_estimate(row, "score"),
        "over random": lambda row: format_estimate(row, "over_random", "+"),
        "labels": lambda row: round(row["labels"]),
        "label saving": lambda row: format_saving(row, "label_saving"),
        "net saving": lambda row: format_saving(row, "net_saving"),
        "box saving": lambda row: format_saving(row, "box_saving"),
        "objective": lambda row: format_estimate(row, "objective"),
        "offered": lambda row: round(row["offered"]),
    }
    rows = [policy | {"name": name} for name, policy in result["policies"].items()]
    if not rows[0]["boxes"]:
        del columns["box saving"]
    print_table(columns, rows)
    print(f"The report is {output_directory / REPORT_FILENAME}.")


def _print_warnings(result: Result) -> None:
    for warning in result["warnings"]:
        print(sanitize_text(warning), file=sys.stderr)
