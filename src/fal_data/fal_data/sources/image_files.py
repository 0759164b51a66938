"""Image files, read as one camera."""

from collections.abc import Iterator
from pathlib import Path

from fal_core.images.frames import FrameError, LevelMapper, decode_file
from fal_core.utils.files import to_storable_path
from fal_data.sources.base import Source, SourceOptions, TimestampedFrame, Topic

MAX_FILE_BYTES = 512 << 20


class ImageFileSource(Source):
    """The image `files`, in the given order. A frame's time is the modification time of its file."""

    is_timed = False

    def __init__(self, path: Path, files: list[Path], options: SourceOptions) -> None:
        super().__init__(path, options, [Topic("images", "files", len(files), chosen=True)])
        self._files = files

    def scan_topics(self) -> None:
        """Do nothing, because the constructor sets `topics`."""

    def _decode_frames(self) -> Iterator[TimestampedFrame]:
        levels = LevelMapper(self.options.options.levels)
        for file in self._files:
            try:
                stat = file.stat()
                if stat.st_size > MAX_FILE_BYTES:
                    raise FrameError(f"the file is over the limit of {MAX_FILE_BYTES >> 20} MiB")
                frame = decode_file(file.read_bytes(), levels)
            except (FrameError, OSError) as error:
                relative_path = file.relative_to(self.path) if self.path in file.parents else file
                self._drop_frame(to_storable_path(relative_path), str(error))
            else:
                yield TimestampedFrame(frame, to_storable_path(file), stat.st_mtime_ns)
