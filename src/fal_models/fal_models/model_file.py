"""The model file format: a checkpoint and a detector's graph as safetensors, so that loading runs no code.

The functions that take a path read only the entries that they return, and do not import torch.
"""

import json
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from fal_core.checkpoint import Checkpoint
from fal_core.errors import InputError
from fal_models.inference.graph import Graph
from fal_models.state_dicts import add_key_prefix, strip_key_prefix

FORMAT_VERSIONS = (2, 3)
METADATA_KEY = "fal.facts"
HELPER_PREFIX = "fal.helper."
# A reader that does not know graphs ignores them, since it ignores every unknown helper.
GRAPH_PREFIX = f"{HELPER_PREFIX}graph."
GRAPH_METADATA_KEY = f"{GRAPH_PREFIX}metadata"
ONNX_FIELDS = ("float_onnx", "int8_onnx")


def serialize_checkpoint(checkpoint: Checkpoint, graph: Graph | None = None) -> bytes:
    """Return the contents of the model file for `checkpoint` and its `graph`."""
    import safetensors.torch
    import torch

    metadata = {name: value for name, value in vars(checkpoint).items() if name not in ("weights", "helpers")}
    # Format 3 adds a detector's architecture, which a reader of format 2 would silently ignore.
    metadata["format"] = 3 if checkpoint.task == "detection" and checkpoint.architecture else 2
    # The JSON is stored as a tensor, because safetensors reads its header metadata only from files.
    entries = {METADATA_KEY: json.dumps(metadata).encode()}
    if graph:
        fields = vars(graph).copy()
        entries |= {GRAPH_PREFIX + name: onnx for name in ONNX_FIELDS if (onnx := fields.pop(name))}
        entries[GRAPH_METADATA_KEY] = json.dumps(fields).encode()
    tensors = checkpoint.weights | add_key_prefix(HELPER_PREFIX, checkpoint.helpers)
    tensors |= {name: torch.frombuffer(bytearray(data), dtype=torch.uint8) for name, data in entries.items()}
    return safetensors.torch.save({name: tensor.cpu().contiguous() for name, tensor in tensors.items()})


def deserialize_model(data: bytes) -> tuple[Checkpoint, Graph | None]:
    """Parse the contents of a model file. Raise `InputError` unless its format is in `FORMAT_VERSIONS`."""
    import safetensors.torch

    tensors = safetensors.torch.load(data)
    metadata, graph = _parse_metadata(tensors, tensors.pop), _parse_graph(tensors, tensors.pop, ONNX_FIELDS)
    weights = {name: tensor for name, tensor in tensors.items() if not name.startswith(HELPER_PREFIX)}
    return Checkpoint(weights, helpers=strip_key_prefix(HELPER_PREFIX, tensors), **metadata), graph


def deserialize_checkpoint(data: bytes) -> Checkpoint:
    """Parse the contents of a model file, without its graph."""
    return deserialize_model(data)[0]


def read_model(path: Path, onnx_fields: Collection[str] = ONNX_FIELDS) -> tuple[Checkpoint, Graph | None]:
    """Read a model file's checkpoint without its tensors, and its graph with only `onnx_fields`."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            keys = set(file.keys())
            metadata = _parse_metadata(keys, file.get_tensor)
            return Checkpoint({}, **metadata), _parse_graph(keys, file.get_tensor, onnx_fields)
    except safetensors.SafetensorError as error:
        raise InputError(f"the model file {path} is corrupt: {error}") from None


def read_metadata(path: Path) -> dict[str, Any]:
    """Return the fields of a model file's checkpoint, with `has_graph` and `calibration_frames`."""
    checkpoint, graph = read_model(path, onnx_fields=())
    return vars(checkpoint) | {
        "has_graph": graph is not None,
        "calibration_frames": graph.calibration_frames if graph else 0,
    }


def _parse_metadata(keys: Collection[str], get_tensor: Callable[[str], Any]) -> dict[str, Any]:
    if METADATA_KEY not in keys:
        raise InputError(f"the file is not a fal model: it has no {METADATA_KEY!r} tensor")
    metadata = json.loads(_to_bytes(get_tensor(METADATA_KEY)))
    if (version := metadata.pop("format")) not in FORMAT_VERSIONS:
        advice = "upgrade fal" if version > max(FORMAT_VERSIONS) else "train a new model"
        readable = " and ".join(map(str, FORMAT_VERSIONS))
        raise InputError(f"the model has format {version} and this fal reads {readable}; {advice}")
    return metadata


def _parse_graph(
    keys: Collection[str], get_tensor: Callable[[str], Any], onnx_fields: Collection[str]
) -> Graph | None:
    if GRAPH_METADATA_KEY not in keys:
        return None
    graphs: dict[str, Any] = {
        name: _to_bytes(get_tensor(key))
        if name in onnx_fields and (key := GRAPH_PREFIX + name) in keys
        else b""
        for name in ONNX_FIELDS
    }
    return Graph(**graphs, **json.loads(_to_bytes(get_tensor(GRAPH_METADATA_KEY))))


def _to_bytes(tensor: Any) -> bytes:
    return np.asarray(tensor).tobytes()
