"""Persists the white level of each 16-bit camera, so that a restart in the dark does not change it."""

import json
from pathlib import Path

from fal_core.config.schema import CameraOptions
from fal_core.images.frames import LevelMapper
from fal_core.utils.files import write_durably
from fal_data.cameras import CameraDecoder


class LevelStore:
    """White levels by camera topic, stored in the JSON file `path`."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._white_levels: dict[str, int] = json.loads(path.read_text()) if path.exists() else {}

    def create_decoder(self, topic: str, options: CameraOptions | None) -> CameraDecoder:
        """Return a decoder for `topic` that starts from the stored white level."""
        options = options or CameraOptions()
        return CameraDecoder(options.encoding, LevelMapper(options.levels, self._white_levels.get(topic, 0)))

    def save_levels(self, topic: str, decoder: CameraDecoder) -> None:
        """Store the white level of `decoder` if it has changed."""
        if decoder.levels.white != self._white_levels.get(topic, 0):
            self._white_levels[topic] = decoder.levels.white
            write_durably(self._path, json.dumps(self._white_levels).encode())
