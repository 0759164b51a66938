"""Readers and writers for labeled datasets, one module per format."""

from fal_data.formats.autodetect import detect_label_kind, is_dataset, read_dataset
from fal_data.formats.base import Dataset, ExportedFrame, LabeledImage, UnlabeledImage
from fal_data.formats.registry import FORMATS, Format, check_class_names, get_default_format, get_formats

__all__ = [
    "FORMATS",
    "Dataset",
    "ExportedFrame",
    "Format",
    "LabeledImage",
    "UnlabeledImage",
    "check_class_names",
    "detect_label_kind",
    "get_default_format",
    "get_formats",
    "is_dataset",
    "read_dataset",
]
