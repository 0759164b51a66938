"""The output of `fal pick`: a table, contact sheets, and the frames in a labeling tool's format."""

import csv
import datetime
from pathlib import Path

import cv2
import numpy as np

from fal_cloud.fleet import Fleet
from fal_cloud.labeling import frame_labels
from fal_data.formats import ExportedFrame, get_default_format
from fal_data.formats.class_directories import CONTACT_SHEET_PREFIX
from fal_offline.pick.picker import PickedFrame

CELL_WIDTH, CELL_HEIGHT, CAPTION_HEIGHT, GAP = 256, 192, 20, 4
MAX_COLUMNS, FRAMES_PER_SHEET = 6, 120
BACKGROUND_LEVEL = 32
YEAR_2000_NS = 946_684_800 * 10**9


def write_report(fleet: Fleet, picks: list[PickedFrame], output_directory: Path) -> None:
    """Write the frames, `picks.csv` and the contact sheets. `picks` must not be empty."""
    frames = (
        ExportedFrame(fleet.get_frame_file(pick.frame), _format_file_stem(rank, pick), 0, 0, None)
        for rank, pick in enumerate(picks, 1)
    )
    get_default_format(fleet.label_kind).write(output_directory, frames, fleet.classes)
    # Without a byte order mark, Excel misreads non-ASCII paths.
    with (output_directory / "picks.csv").open("w", newline="", encoding="utf-8-sig") as file:
        rows = build_table(fleet, picks)
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows({name: _sanitize_cell(value) for name, value in row.items()} for row in rows)
    for start in range(0, len(picks), FRAMES_PER_SHEET):
        page = f"-{start // FRAMES_PER_SHEET + 1}" if start else ""
        sheet = _render_contact_sheet(fleet, picks[start : start + FRAMES_PER_SHEET], start + 1)
        (output_directory / f"{CONTACT_SHEET_PREFIX}{page}.jpg").write_bytes(
            cv2.imencode(".jpg", sheet)[1].tobytes()
        )


def build_table(fleet: Fleet, picks: list[PickedFrame]) -> list[dict[str, object]]:
    """Return the rows of `picks.csv`, in rank order."""
    image_directory = get_default_format(fleet.label_kind).unlabeled_image_directory
    return [
        {
            "rank": rank,
            "frame": pick.frame,
            "file": f"{image_directory}/{_format_file_stem(rank, pick)}.jpg",
            "source": str(pick.source),
            "camera": pick.camera,
            "time": _format_time(pick.time_ns),
            "purpose": pick.purpose,
            "reason": pick.reason,
        }
        for rank, pick in enumerate(picks, 1)
    ]


def _format_file_stem(rank: int, pick: PickedFrame) -> str:
    return f"{rank:04}_{pick.frame}"


def _format_time(time_ns: int) -> str:
    """Return an ISO 8601 date, or for a time before 2000 the seconds into a video or simulation."""
    if time_ns < YEAR_2000_NS:
        return f"{time_ns / 1e9:.3f}"
    timestamp = datetime.datetime.fromtimestamp(time_ns / 1e9, datetime.timezone.utc)
    return timestamp.isoformat(timespec="milliseconds")


def _sanitize_cell(value: object) -> str:
    """Escape text that a spreadsheet would run as a formula, since topic names come from the bag."""
    text = str(value).encode(errors="replace").decode()
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _render_contact_sheet(fleet: Fleet, picks: list[PickedFrame], first_rank: int) -> np.ndarray:
    column_step, row_step = CELL_WIDTH + GAP, CELL_HEIGHT + CAPTION_HEIGHT + GAP
    columns = min(MAX_COLUMNS, len(picks))
    sheet = np.full(
        (-(-len(picks) // columns) * row_step + GAP, columns * column_step + GAP, 3),
        BACKGROUND_LEVEL,
        np.uint8,
    )
    for index, pick in enumerate(picks):
        image = frame_labels.read_image(fleet, pick.frame)
        ratio = min(CELL_WIDTH / image.shape[1], CELL_HEIGHT / image.shape[0])
        width, height = (max(1, int(side * ratio)) for side in image.shape[1::-1])
        left, bottom = GAP + index % columns * column_step, GAP + index // columns * row_step + CELL_HEIGHT
        sheet[bottom - height : bottom, left : left + width] = cv2.resize(
            image, (width, height), interpolation=cv2.INTER_AREA
        )
        caption = f"{first_rank + index}  {_format_time(pick.time_ns)[:19]}" + (
            " random" if pick.purpose != "train" else ""
        )
        cv2.putText(
            sheet,
            caption,
            (left, bottom + 14),
            cv2.FONT_HERSHEY_SIMPLEX,
            0.42,
            (230, 230, 230),
            1,
            cv2.LINE_AA,
        )
    return sheet
