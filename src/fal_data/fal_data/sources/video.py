"""A video file, read as one camera."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

import av
import numpy as np

from fal_core.images.frames import MAX_PIXELS, Frame, FrameError, check_size
from fal_data.sources.base import NoCameraError, Source, TimestampedFrame, Topic

VIDEO_SUFFIXES = {
    *(".3gp", ".avi", ".flv", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".webm", ".wmv"),
    *(".264", ".h264", ".h265", ".hevc", ".m2ts", ".mjpeg", ".mjpg", ".mts", ".ogv", ".ts"),
}
# With any protocol allowed, a playlist with a video's suffix could make FFmpeg open other files or URLs.
FFMPEG_OPTIONS = {"protocol_whitelist": "none", "max_pixels": str(MAX_PIXELS)}
DEFAULT_FRAME_RATE = 25


class VideoSource(Source):
    """The best video stream of a file, rotated upright."""

    def scan_topics(self) -> None:
        with self._open_stream() as stream:
            count = sum(packet.size > 0 and not packet.is_discard for packet in self._iter_packets(stream))
            if count < stream.frames and stream.container.format.name != "avi":
                self.read_warnings.append(
                    f"{self.path} contains {count} of the {stream.frames} frames that it declares."
                )
            self.topics = [Topic("video", "video", count, stream.codec_context.name, chosen=True)]

    def _decode_frames(self) -> Iterator[TimestampedFrame]:
        with self._open_stream() as stream:
            stream.codec_context.options = {"max_pixels": str(MAX_PIXELS)}
            start_pts, frame_rate = stream.start_time or 0, stream.guessed_rate or DEFAULT_FRAME_RATE
            for index, frame in enumerate(self._decode_packets(stream)):
                seconds = (
                    index / frame_rate if frame.pts is None else (frame.pts - start_pts) * stream.time_base
                )
                upright = np.rot90(frame.to_ndarray(format="bgr24"), round(frame.rotation / 90))
                yield TimestampedFrame(Frame(np.ascontiguousarray(upright)), "video", int(seconds * 10**9))

    def _decode_packets(self, stream: Any) -> Iterator[Any]:
        packets = (packet for packet in self._iter_packets(stream) if packet.size)
        for packet in itertools.chain(packets, [None]):  # None flushes the decoder
            try:
                yield from stream.codec_context.decode(packet)
            except av.FFmpegError as error:
                self._drop_frame("video", str(error.strerror))

    def _iter_packets(self, stream: Any) -> Iterator[Any]:
        try:
            yield from stream.container.demux(stream)
        except av.FFmpegError as error:
            self.read_warnings.append(
                f"{self.path} is corrupt, and was read up to the error: {error.strerror}."
            )

    @contextlib.contextmanager
    def _open_stream(self) -> Iterator[Any]:
        with contextlib.ExitStack() as stack:
            try:
                file = stack.enter_context(self.path.open("rb"))
                container = stack.enter_context(av.open(file, "r", options=FFMPEG_OPTIONS))
                stream: Any = container.streams.best("video")
                if stream is None or stream.codec_context is None:
                    raise FrameError("it has no video stream that FFmpeg can decode")
                check_size(stream.codec_context.width, stream.codec_context.height)
            except (av.FFmpegError, FrameError, OSError) as error:
                cause = getattr(error, "strerror", error)
                raise NoCameraError(f"{self.path} cannot be read as a video: {cause}") from None
            yield stream
