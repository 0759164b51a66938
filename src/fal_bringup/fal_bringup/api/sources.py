"""Inspection of a bag, a video or a directory."""

import re
from dataclasses import asdict
from pathlib import Path
from typing import Any

import cv2

from fal_cloud.progress import ProgressFactory, discard_progress
from fal_core.errors import InputError
from fal_data.sources import Source, SourceOptions, open_sources


def inspect_source(
    path: Path,
    options: SourceOptions,
    output_directory: Path | None = None,
    progress: ProgressFactory = discard_progress,
) -> dict[str, Any]:
    """Return the topics and frame count at `path`, as `fal inspect --json` prints them.

    With `output_directory`, also decode each frame and save it there as a PNG file.
    """
    if output_directory and any(output_directory.glob("*.png")):
        raise InputError(f"{output_directory} already contains PNG files; specify another directory")
    sources = open_sources(path, options)
    if output_directory:
        frame_count = _save_frames(sources, output_directory, progress)
    else:
        for source in sources:
            source.check_decodable()
        frame_count = sum(source.frame_count for source in sources)
    return {
        "frames": frame_count,
        "dropped": sum(source.dropped_count for source in sources) if output_directory else None,
        "topics": [
            {"source": str(source.path)} | asdict(topic) for source in sources for topic in source.topics
        ],
        "warnings": [warning for source in sources for warning in source.get_warnings()],
    }


def _save_frames(sources: list[Source], output_directory: Path, progress: ProgressFactory) -> int:
    saved_count = 0
    with progress("Saving frames", sum(source.frame_count for source in sources)) as advance:
        for source in sources:
            for timestamped in source.iter_frames():
                output_directory.mkdir(parents=True, exist_ok=True)
                camera = timestamped.camera if source.is_timed else Path(timestamped.camera).stem
                suffix = re.sub(r"\W+", "_", camera).strip("_")[-60:]
                png = cv2.imencode(".png", timestamped.frame.image)[1].tobytes()
                (output_directory / f"{saved_count:08}_{suffix}.png").write_bytes(png)
                saved_count += 1
                advance()
    return saved_count
