"""Prints the output of `fal predict` one frame at a time, so that memory use is constant."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from fal_bringup.api.predictions import list_unreadable_frames
from fal_bringup.cli.progress import show_progress
from fal_bringup.cli.terminal import sanitize_text
from fal_cloud.progress import discard_progress
from fal_core.annotations.labels import LABEL_TYPES
from fal_data.sources import Source

Result = dict[str, Any]


def print_predictions(
    header: Result, frames: Iterable[Result], sources: Sequence[Source], as_json: bool
) -> None:
    """Print `frames` on stdout, and then the unreadable frames and warnings of `sources` on stderr.

    With `as_json`, stdout is one object with all of these and the fields of `header`.
    """
    stdout = sys.stdout  # the progress bar redirects sys.stdout to stderr
    progress = discard_progress if stdout.isatty() else show_progress
    if as_json:
        stdout.write(json.dumps(header).removesuffix("}") + ', "frames": [\n')
    with progress("Predicting", sum(source.frame_count for source in sources)) as advance:
        for index, frame in enumerate(frames):
            if as_json:
                stdout.write((",\n" if index else "") + json.dumps(frame))
            else:
                stdout.writelines(
                    f"{sanitize_text(line)}\n" for line in _format_frame(frame, header["classes"])
                )
            stdout.flush()
            advance()
    unreadable = list_unreadable_frames(sources)
    warnings = list(dict.fromkeys(warning for source in sources for warning in source.read_warnings))
    if as_json:
        footer = json.dumps({"unreadable": unreadable, "warnings": warnings})
        print("\n], " + footer.removeprefix("{"), flush=True)
    for message in [*map(_format_unreadable, unreadable), *warnings]:
        print(sanitize_text(message), file=sys.stderr)


def _format_frame(frame: Result, classes: list[str]) -> list[str]:
    origin = frame["source"]
    if frame["camera"] is not None:
        origin += f" {frame['camera']} frame {frame['index']} at {frame['time_ns'] / 1e9:.3f} s"
    if "class_name" in frame:
        return [f"{origin}: {frame['class_name']} {frame['score']:.2f}"]
    if "mask" in frame:
        pixels = LABEL_TYPES["mask"].deserialize_label(frame).pixels
        shares = zip(np.bincount(pixels.ravel()) / pixels.size, classes, strict=False)
        return [
            f"{origin}: " + ", ".join(f"{name} {share:.1%}" for share, name in sorted(shares)[::-1] if share)
        ]
    box_format = "  {class_name} {score:.2f} at ({x_min:.0f}, {y_min:.0f}) to ({x_max:.0f}, {y_max:.0f})"
    boxes = frame["boxes"]
    return [
        f"{origin}: {len(boxes)} {'box' if len(boxes) == 1 else 'boxes'}",
        *map(box_format.format_map, boxes),
    ]


def _format_unreadable(item: Result) -> str:
    location = (
        item["source"] if item["location"] == item["source"] else "{source}: {location}".format_map(item)
    )
    noun = "frame" if item["count"] == 1 else "frames"
    return f"{location}: {item['count']} unreadable {noun}: {item['reason']}"
