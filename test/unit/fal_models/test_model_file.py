import json
import subprocess
import sys

import pytest
import safetensors.torch
import torch

from fal_core.checkpoint import Checkpoint
from fal_core.errors import InputError
from fal_models.inference.graph import Graph
from fal_models.model_file import (
    deserialize_checkpoint,
    deserialize_model,
    read_metadata,
    read_model,
    serialize_checkpoint,
)

WEIGHTS = {"layer.weight": torch.tensor([1.0])}
METADATA = {
    "classes": ["a", "b"],
    "image_size": 64,
    "pretrained": False,
    "knows_classes": True,
    "architecture": {},
    "task": "detection",
    "box_counts": [3, 0],
    "recipe": {},
    "foundation": None,
}


def build_model_file(tensors, metadata):
    encoded = torch.frombuffer(bytearray(json.dumps(metadata).encode()), dtype=torch.uint8)
    return safetensors.torch.save(tensors | {"fal.facts": encoded})


def test_format_2_layout_round_trips():
    checkpoint = Checkpoint(WEIGHTS, helpers={"loss.bias": torch.tensor([2.0])}, **METADATA)
    data = build_model_file(WEIGHTS | {"fal.helper.loss.bias": torch.tensor([2.0])}, METADATA | {"format": 2})
    assert serialize_checkpoint(checkpoint) == data
    assert deserialize_checkpoint(data) == checkpoint


def test_graph_round_trips_as_helpers_of_format_2(tmp_path):
    checkpoint, graph = Checkpoint(WEIGHTS, **METADATA), Graph("version", b"float", b"int8", 32)
    (path := tmp_path / "model").write_bytes(data := serialize_checkpoint(checkpoint, graph))
    assert deserialize_model(data) == (checkpoint, graph)
    assert read_model(path) == (Checkpoint({}, **METADATA), graph)
    assert read_metadata(path).items() >= (METADATA | {"has_graph": True, "calibration_frames": 32}).items()
    # These are the entries that a robot of an earlier release reads.
    entries = {key: value for key, value in safetensors.torch.load(data).items() if "fal.helper." not in key}
    assert safetensors.torch.save(entries) == build_model_file(WEIGHTS, METADATA | {"format": 2})


@pytest.mark.parametrize(("task", "version"), [("detection", 3), ("classification", 2)])
def test_detector_architecture_needs_format_3(task, version):
    metadata = METADATA | {"architecture": {"stride": 64}, "task": task}
    expected = build_model_file(WEIGHTS, metadata | {"format": version})
    assert serialize_checkpoint(Checkpoint(WEIGHTS, **metadata)) == expected


def test_truncated_file_is_rejected(tmp_path):
    (tmp_path / "model").write_bytes(serialize_checkpoint(Checkpoint(WEIGHTS, **METADATA))[:-1])
    with pytest.raises(InputError, match="is corrupt"):
        read_metadata(tmp_path / "model")


def test_box_counts_are_optional():
    metadata = {name: value for name, value in METADATA.items() if name != "box_counts"}
    assert deserialize_checkpoint(build_model_file(WEIGHTS, metadata | {"format": 2})).box_counts == []


@pytest.mark.parametrize(("version", "advice"), [(1, "train a new model"), (4, "upgrade fal")])
def test_other_formats_are_rejected(version, advice):
    with pytest.raises(InputError, match=f"has format {version} and this fal reads 2 and 3; {advice}"):
        deserialize_checkpoint(build_model_file(WEIGHTS, METADATA | {"format": version}))


def test_safetensors_file_without_metadata_is_rejected():
    with pytest.raises(InputError, match="not a fal model"):
        deserialize_checkpoint(safetensors.torch.save(WEIGHTS))


def test_checkpoint_import_loads_no_torch():
    code = "import sys, fal_core.checkpoint; sys.exit('torch' in sys.modules or 'safetensors' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
