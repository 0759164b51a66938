"""Export of a fleet's model to a file."""

import os
from pathlib import Path
from typing import get_args

from fal_cloud.fleet import Fleet
from fal_cloud.models import model_files, registry
from fal_core.errors import InputError
from fal_core.utils.files import write_durably
from fal_models.families.exporting import ExportFormat

FORMATS_BY_SUFFIX: dict[str, ExportFormat] = {f".{name}": name for name in get_args(ExportFormat)}


def export_model_file(fleet: Fleet, path: Path, model_id: int | None = None) -> int:
    """Write model `model_id`, by default the deployed model, to the new file `path`. Return its id.

    The suffix of `path`, `.pt` or `.onnx` in any letter case, selects the format.
    """
    if (file_format := FORMATS_BY_SUFFIX.get(path.suffix.lower())) is None:
        raise InputError(f"the file name must end in {' or '.join(FORMATS_BY_SUFFIX)}, not {path}")
    if os.path.lexists(path):
        raise InputError(f"{path} exists; specify another file")
    if model_id is None:
        with fleet.store.read() as session:
            model_id = registry.get_deployed_model(session).id
    contents = model_files.export_model(fleet, model_id, file_format)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(exist_ok=False)  # fails if another process created the file during the export
    try:
        write_durably(path, contents, private=False)
    except BaseException:
        path.unlink()
        raise
    return model_id
