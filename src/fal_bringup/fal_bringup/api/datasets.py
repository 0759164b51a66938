"""Import of a labeled dataset into a fleet."""

from pathlib import Path

from fal_cloud.fleet import Fleet
from fal_cloud.labeling.imports import Importer, ImportOptions, ImportResult
from fal_cloud.progress import ProgressFactory, discard_progress
from fal_core.errors import InputError
from fal_core.fleet.pool import Purpose
from fal_core.utils.files import to_storable_path
from fal_data.formats import Dataset
from fal_data.formats.file_names import has_frame_id


def import_dataset(
    fleet: Fleet,
    dataset: Dataset,
    path: Path,
    *,
    purpose: Purpose = "train",
    all_empty: bool = False,
    reviewed: bool = False,
    progress: ProgressFactory = discard_progress,
) -> ImportResult:
    """Add the frames and labels of `dataset` to `fleet`.

    Args:
        path: Where `dataset` was read from. Its name is recorded as the author of the labels.
        purpose: The purpose of the training split. The validation split is always for validation.
        all_empty: Accept a dataset in which no frame has a box.
        reviewed: Accept empty labels and unchanged pre-labels as reviewed by a person.
    """
    images = [(image, purpose) for image in dataset.train]
    images += [(image, "validation") for image in dataset.validation]
    # A labeling tool may have put the fleet's own frames into a test split.
    images += [(image, "validation") for image in dataset.test if has_frame_id(image.path)]
    total_count = len(images) + len(dataset.unlabeled)
    is_all_empty = not any(image.label for image, _ in images)
    if images and is_all_empty and not all_empty:
        empty_count = sum(image.has_label for image, _ in images)
        raise InputError(
            f"no frame in {path} has a box: {empty_count} are empty, and {total_count - empty_count} have no"
            f" label. If those {empty_count} contain no objects, add --all-empty"
        )
    options = ImportOptions(reviewed=reviewed, empty=is_all_empty)
    with progress("Adding frames", len(images)) as advance:
        importer = Importer(fleet, to_storable_path(Path(path.absolute().name)), options)
        result = importer.run(images, dataset.unlabeled, advance)
    if len(result.held) == total_count:
        raise InputError(f"{path} has no image that can be added. {' '.join(result.held[:1])}")
    return result
