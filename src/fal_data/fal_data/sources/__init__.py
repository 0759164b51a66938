"""Readers for recorded frames: bags, videos and directories of images."""

from fal_data.sources.base import Source, SourceOptions, TimestampedFrame
from fal_data.sources.discovery import open_sources

__all__ = ["Source", "SourceOptions", "TimestampedFrame", "open_sources"]
