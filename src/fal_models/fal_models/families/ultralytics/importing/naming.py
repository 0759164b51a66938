"""The display name of an imported architecture, and the names of its classes."""

import itertools
import re
from collections.abc import Iterator
from typing import Any

from ultralytics.utils import ROOT

from fal_core.utils.names import normalize_name
from fal_models.families.ultralytics.architecture import normalize_yaml, read_stock_yaml

SINGLE_CLASS_NAME = "item"  # as in ultralytics


def get_architecture_name(yaml: dict[str, Any]) -> str:
    """Return a name such as "YOLO11n", "modified YOLOv8s-p2" or "custom YOLO" for a normalized `yaml`."""
    name = "custom YOLO"
    for stock_name, stock in _iter_stock_yamls():
        if _get_outline(stock) == _get_outline(yaml):
            defaults = {"activation": None, "reg_max": 16, "backbone": None, "head": None}
            if all(yaml.get(key, default) == stock.get(key, default) for key, default in defaults.items()):
                return stock_name
            name = f"modified {stock_name}"
    return name


def get_class_names(saved_names: Any, class_count: int, is_single_class: bool) -> tuple[list[str], list[str]]:
    """Return a name for each trained class output, and the notes for the user. Names can repeat."""
    items = saved_names.items() if isinstance(saved_names, dict) else enumerate(saved_names or [])
    names = {int(index): str(name).strip() for index, name in items if name is not None}
    if is_single_class and class_count > 1:
        name = names.get(0, SINGLE_CLASS_NAME) if len(names) == 1 else SINGLE_CLASS_NAME
        return [name], [f"trained with single_cls, so it has one class for all objects, {name!r}"]
    notes = []
    if unnamed := [index for index in range(class_count) if not normalize_name(names.get(index, ""))]:
        names |= {index: f"class{index}" for index in unnamed}
        notes.append(f"{len(unnamed)} of its {class_count} outputs have no name, and are named classINDEX")
    if surplus := [name for index, name in names.items() if index not in range(class_count)]:
        notes.append(f"it has no output for the class names {', '.join(map(repr, surplus))}")
    return [names[index] for index in range(class_count)], notes


def deduplicate_names(names: list[str]) -> list[str]:
    """Append a number to each name that equals an earlier one under `normalize_name`."""
    reserved_keys = set(map(normalize_name, names))
    unique_names: dict[str, str] = {}
    for name in names:
        unique_name = name
        if normalize_name(name) in unique_names:
            candidates = (f"{name} {number}" for number in itertools.count(2))
            unique_name = next(text for text in candidates if normalize_name(text) not in reserved_keys)
            reserved_keys.add(normalize_name(unique_name))
        unique_names[normalize_name(unique_name)] = unique_name
    return list(unique_names.values())


def _iter_stock_yamls() -> Iterator[tuple[str, dict[str, Any]]]:
    for path in sorted((ROOT / "cfg/models").glob("*/yolo*.yaml"), reverse=True):
        if match := re.fullmatch(r"yolo(v?\d+)([a-z]?)((?:-(?:ghost|p2|p6|spp|tiny))*)", path.stem):
            version, fixed_scale, variant = match.groups()
            stock = read_stock_yaml(f"{path.parent.name}/{path.name}")
            anchor_free_suffix = "u" if version in ("v3", "v5") else ""
            for scale in stock.get("scales", [""]):
                name = f"YOLO{version}{fixed_scale or scale}{anchor_free_suffix}{variant}"
                yield name, normalize_yaml(stock | {"scale": scale})


def _get_outline(yaml: dict[str, Any]) -> list[Any]:
    """Return the depth and width multipliers, whether there are two heads, and the layers' modules."""
    multipliers = [yaml.get("depth_multiple", 1), yaml.get("width_multiple", 1)]
    if "scales" in yaml:
        multipliers = yaml["scales"][yaml["scale"]][:2]
    return [*multipliers, yaml["end2end"], *(layer[2] for layer in yaml["backbone"] + yaml["head"])]
