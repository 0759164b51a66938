"""Importing ultralytics checkpoints: equal outputs, or an error that names the cause."""

import copy
import dataclasses
import http.server
import os
import pickle
import sys
import threading
import types
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from huggingface_hub import constants as hub_constants
from torch import nn
from torch.nn.utils import prune

from fal_core.annotations.boxes import Box
from fal_core.errors import InputError
from fal_core.task import Example, TrainingRun
from fal_models.families.ultralytics import batch_norms, network, training
from fal_models.families.ultralytics.architecture import get_architecture
from fal_models.families.ultralytics.weights import create_checkpoint
from fal_models.model import Model
from support.checkpoints import NAMES, assert_same_outputs, build_ultralytics_model, save_checkpoint

# isort: split
# Imported after fal_models, which disables ultralytics' network access.
from ultralytics import YOLO
from ultralytics.nn import modules, tasks
from ultralytics.nn.distill_model import DistillationModel

TINY_YAML = {
    "nc": 3,
    "backbone": [
        [-1, 1, "Conv", [8, 3, 2]],
        [-1, 1, "Conv", [8, 3, 2]],
        [-1, 1, "Conv", [16, 3, 2]],
        [-1, 1, "C2f", [16, True]],
        [-1, 1, "Conv", [16, 3, 2]],
        [-1, 1, "SPPF", [16, 5]],
    ],
    "head": [
        [-1, 1, "nn.Upsample", ["None", 2, "nearest"]],
        [[-1, 3], 1, "Concat", [1]],
        [[7, 5], 1, "Detect", ["nc"]],
    ],
}


@pytest.fixture(scope="module")
def _tiny_model():
    return build_ultralytics_model(TINY_YAML).half().float()


@pytest.fixture
def model(_tiny_model):
    return copy.deepcopy(_tiny_model)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.pt"


def load_checkpoint(path, classes=None, image_size=None):
    return create_checkpoint(classes, image_size, str(path))


def get_notes(checkpoint):
    return "\n".join(checkpoint.architecture["import"]["notes"])


def replace_pickle_bytes(path, old, new):
    with zipfile.ZipFile(path) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in entries.items():
            assert old in data or not name.endswith("data.pkl")
            archive.writestr(name, data.replace(old, new) if name.endswith("data.pkl") else data)


@pytest.mark.parametrize(
    ("yaml", "name", "level_strides", "image_size", "note"),
    [
        ("yolov5n", "YOLOv5nu", [8, 16, 32], 160, ""),
        ("yolov8n-p2", "YOLOv8n-p2", [4, 8, 16, 32], 160, ""),
        ("yolo11n-seg", "YOLO11n", [8, 16, 32], 160, "a segmentation checkpoint"),
        ("yolo26n-pose", "YOLO26n", [8, 16, 32], 160, "a pose checkpoint"),
        ("yolo26n-p6", "YOLO26n-p6", [8, 16, 32, 64], 192, ""),
    ],
)
def test_stock_architecture_gives_the_outputs_of_ultralytics(
    path, yaml, name, level_strides, image_size, note
):
    checkpoint = load_checkpoint(save_checkpoint(path, build_ultralytics_model(f"{yaml}.yaml")))
    assert_same_outputs(checkpoint, YOLO(path).model)
    architecture = checkpoint.architecture
    assert (architecture["name"], architecture["level_strides"]) == (name, level_strides)
    assert (checkpoint.classes, checkpoint.image_size) == (list(NAMES), image_size)
    assert architecture["embedded_layers"] == [4, 6]
    assert get_notes(checkpoint).partition(",")[0] == note


@pytest.mark.parametrize(
    "changes",
    [
        {"activation": "nn.LeakyReLU(0.1)"},
        {"activation": "torch.nn.PReLU()"},
        {"reg_max": 4, "width_multiple": 1.5},
        {"end2end": True, "reg_max": 1},
        {"channels": 1},
    ],
    ids=str,
)
def test_custom_yaml_gives_the_outputs_of_ultralytics(path, changes):
    checkpoint = load_checkpoint(save_checkpoint(path, build_ultralytics_model(TINY_YAML, **changes)))
    assert_same_outputs(checkpoint, YOLO(path).model, is_grayscale="channels" in changes)
    assert checkpoint.architecture["name"] == "custom YOLO"


def test_stock_network_with_another_activation_is_named_modified(path):
    save_checkpoint(path, build_ultralytics_model("yolov8n.yaml", activation="nn.ReLU()"))
    assert load_checkpoint(path).architecture["name"] == "modified YOLOv8n"


def change_batch_norm_eps(model):
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.eps = 1e-5


def replace_activations(model):
    model.model[1].act = nn.LeakyReLU(0.2, inplace=True)
    model.model[5].cv1.act = nn.Identity()


def remove_channels(model):
    first, second = model.model[:2]
    for tensor in (first.conv.weight, *first.bn.parameters(), first.bn.running_mean, first.bn.running_var):
        tensor.data = tensor.data[:5]
    second.conv.weight.data = second.conv.weight.data[:, :5]


def mask_weights(model):
    prune.l1_unstructured(model.model[2].conv, "weight", 0.3)
    model.model[2].conv.weight = model.model[2].conv.weight.detach()  # for deepcopy


def add_convolution_bias(model):
    model.model[2].conv.bias = nn.Parameter(torch.full([16], 0.25))


def add_profiler_buffers(model):
    model.model[0].conv.register_buffer("total_ops", torch.zeros(1))


def use_depthwise_class_branches(model):
    for branch in model.model[-1].cv3:
        width, class_width = branch[0].conv.in_channels, branch[-1].in_channels
        branch[0] = nn.Sequential(modules.DWConv(width, width, 3), modules.Conv(width, class_width))
        branch[1] = nn.Sequential(
            modules.DWConv(class_width, class_width, 3), modules.Conv(class_width, class_width)
        )


@pytest.mark.parametrize(
    "modify",
    [
        change_batch_norm_eps,
        replace_activations,
        remove_channels,
        mask_weights,
        add_convolution_bias,
        add_profiler_buffers,
        use_depthwise_class_branches,
    ],
)
def test_network_modified_in_code_gives_the_outputs_of_ultralytics(model, path, modify):
    modify(model)
    assert_same_outputs(load_checkpoint(save_checkpoint(path, model)), YOLO(path).model)


class CustomModule(nn.Identity):
    pass


class CustomModel(tasks.DetectionModel):
    pass


def double_output(module, inputs, output):
    return 2 * output


@pytest.mark.parametrize(
    ("modify", "message"),
    [
        (lambda model: setattr(model.model[3].m[0], "add", False), r"layer 3 \(C2f\) was changed in code"),
        (lambda model: setattr(model.model[6], "mode", "bilinear"), r"layer 6 \(Upsample\) was changed"),
        (lambda model: setattr(model.model[7], "f", [3, -1]), "reconnected in code"),
        (lambda model: setattr(model.model[0], "act", CustomModule()), "model.0.act has .*CustomModule"),
        (lambda model: setattr(model, "__class__", CustomModel), "custom class .*CustomModel"),
        (lambda model: model.model[1].register_forward_hook(double_output), "hook .*double_output"),
        (lambda model: setattr(model.model[1], "forward", double_output), "forward method of model.1"),
        (lambda model: model.model[1].conv.weight.data.fill_(torch.nan), "model.1.conv.weight has NaN"),
        (lambda model: model.model[-1].dfl.conv.weight.zero_(), "dfl.conv.weight was modified"),
        (lambda model: model.model[-1].stride.mul_(2), r"strides \[16.0, 32.0\]"),
        (lambda model: model.yaml.update(channels=4), "input has 4 channels"),
    ],
)
def test_network_that_cannot_be_rebuilt_is_rejected_with_the_cause(model, path, modify, message):
    modify(model)
    with pytest.raises(InputError, match=message):
        load_checkpoint(save_checkpoint(path, model))


def save_as_ema(model, path):
    save_checkpoint(path, build_ultralytics_model(TINY_YAML, seed=1), ema=model, best_fitness=np.float64(0.5))


def save_with_old_module_paths(model, path):
    model.args = tasks.IterableSimpleNamespace(imgsz=160)
    save_checkpoint(path, model)
    replace_pickle_bytes(path, b"ultralytics.nn.modules.conv\n", b"ultralytics.nn.modules\n")
    replace_pickle_bytes(path, b"ultralytics.utils\n", b"ultralytics.yolo.utils\n")


def save_with_dill_types(model, path):
    save_checkpoint(path, model)
    replace_pickle_bytes(path, b"c__builtin__\nset\n", b"cdill._dill\n_load_type\nX\x03\x00\x00\x00set\x85R")


def save_after_prediction(model, path):
    wrapper = YOLO(save_checkpoint(path, model))
    wrapper.predict(np.zeros((32, 32, 3), np.uint8))
    wrapper.save(path)


def save_wrapper_object(model, path):
    torch.save(YOLO(save_checkpoint(path, model)), path)


def save_during_distillation(model, path):
    model.args = types.SimpleNamespace(imgsz=32, dis=1.0)
    distillation = DistillationModel(build_ultralytics_model(TINY_YAML, seed=1), copy.deepcopy(model))
    torch.save({"model": None, "ema": distillation, "train_args": {"imgsz": 160}}, path)


@pytest.mark.parametrize(
    "save",
    [
        save_as_ema,
        save_with_old_module_paths,
        save_with_dill_types,
        save_after_prediction,
        save_wrapper_object,
        save_during_distillation,
    ],
)
def test_saving_method_does_not_change_the_outputs(model, path, save):
    save(model, path)
    checkpoint = load_checkpoint(path)
    assert_same_outputs(checkpoint, model)
    assert (checkpoint.image_size, checkpoint.classes) == (160, list(NAMES))


@pytest.mark.parametrize("file_name", ["BEST.PT", "best", "best.pth", "best.onnx"])
def test_suffix_is_ignored(model, tmp_path, file_name):
    assert_same_outputs(load_checkpoint(save_checkpoint(tmp_path / file_name, model)), model)


def test_quantization_aware_checkpoint_loads_its_float_weights(model, path):
    checkpoint = load_checkpoint(save_checkpoint(path, model, modelopt={"modelopt": CustomModule()}))
    assert_same_outputs(checkpoint, model)
    assert "quantization-aware" in get_notes(checkpoint)


def test_untrained_checkpoint_is_trained_from_scratch(path):
    checkpoint = load_checkpoint(
        save_checkpoint(path, tasks.DetectionModel(copy.deepcopy(TINY_YAML), verbose=False))
    )
    assert (checkpoint.pretrained, checkpoint.knows_classes) == (False, False)


@pytest.mark.parametrize("removed_head", ["one2one", "one2many"])
def test_fused_checkpoint_gives_the_outputs_of_its_remaining_head(path, removed_head):
    yaml = copy.deepcopy(TINY_YAML)
    yaml["backbone"][3] = [-1, 1, "RepNCSPELAN4", [16, 16, 8, 1]]  # has RepConv
    yaml["backbone"][5] = [-1, 1, "C2fCIB", [16, True, True]]  # has RepVGGDW
    model = build_ultralytics_model(yaml, end2end=True)
    model.end2end = removed_head == "one2many"
    checkpoint = load_checkpoint(save_checkpoint(path, model.fuse(verbose=False)))
    assert checkpoint.architecture["yaml"]["end2end"] == (removed_head == "one2many")
    assert ("one-to-one head is used" in get_notes(checkpoint)) == (removed_head == "one2many")
    reference = YOLO(path).model
    if removed_head == "one2many":
        head = reference.model[-1]
        head.cv2, head.cv3, head.end2end = head.one2one_cv2, head.one2one_cv3, False
    assert_same_outputs(checkpoint, reference)


def test_fused_checkpoint_gives_the_same_outputs_in_training_mode(model, path):
    unfused = network.load_network(load_checkpoint(save_checkpoint(path, model.fuse(verbose=False))))
    images = torch.rand(4, 3, 64, 64, generator=torch.Generator().manual_seed(0))
    expected = copy.deepcopy(unfused).eval()(images)[1]["scores"]
    batch_norms.initialize_statistics(unfused, images)
    torch.testing.assert_close(unfused(images)["scores"], expected, rtol=0, atol=1e-3)


@pytest.mark.parametrize(
    ("imgsz", "image_size", "expected"),
    [
        (1280, None, 1280),
        (100, None, 128),
        ([384, 640], None, 640),
        ("[96]", None, 96),
        (np.int64(64), None, 64),
        (None, None, 640),
        (1280, 200, 224),
    ],
)
def test_image_size_is_that_of_the_checkpoint_unless_given(model, path, imgsz, image_size, expected):
    assert load_checkpoint(save_checkpoint(path, model, imgsz), image_size=image_size).image_size == expected


@pytest.mark.parametrize(
    ("names", "classes", "expected_classes", "expected_rows"),
    [
        (["car", "stop sign", "dog"], ["Stop_Sign", "cat", "CAR"], None, [1, None, 0]),
        (["car", "Car", "car 2"], None, ["car", "Car 3", "car 2"], [0, 1, 2]),
        (["car", "Car", "dog"], ["Car", "car"], None, [1, 0]),
        (["car", "bus", "dog"], ["Car", "car"], None, [None, 0]),
        (["crane", "dog", "crane"], ["crane 2", "crane"], None, [2, 0]),
        ({2: 7, "0": "car"}, None, ["car", "class1", "7"], [0, 1, 2]),
        (["a", "b", "c", "d"], None, ["a", "b", "c"], [0, 1, 2]),
        (["a", "b", "c", "d"], ["d"], None, [None]),
    ],
)
def test_classes_keep_the_weights_of_their_names(
    model, path, names, classes, expected_classes, expected_rows
):
    model.names = names
    checkpoint = load_checkpoint(save_checkpoint(path, model), classes)
    assert checkpoint.classes == (expected_classes or classes)
    kept = [name for name, row in zip(checkpoint.classes, expected_rows, strict=True) if row is not None]
    assert (checkpoint.architecture["import"]["kept_classes"], checkpoint.knows_classes) == (kept, bool(kept))
    for level, branch in enumerate(model.model[-1].cv3):
        source = branch[-1].weight
        expected = torch.stack([0 * source[0] if row is None else source[row] for row in expected_rows])
        assert torch.equal(checkpoint.weights[f"model.8.cv3.{level}.2.weight"], expected)


def test_single_cls_checkpoint_has_one_class(model, path):
    checkpoint = load_checkpoint(save_checkpoint(path, model, train_args={"single_cls": True}))
    assert checkpoint.classes == ["item"]
    assert_same_outputs(checkpoint, model)


@pytest.mark.parametrize(
    ("head_class", "message"),
    [
        (modules.OBB, "oriented bounding box"),
        (modules.OBB26, "oriented bounding box"),
        (modules.WorldDetect, "YOLO-World"),
        (modules.YOLOESegment, "YOLOE"),
        (modules.RTDETRDecoder, "RT-DETR"),
        (modules.Classify, "classifier"),
        (modules.Depth, "depth estimation"),
        (modules.SemanticSegment, "semantic segmentation"),
    ],
)
def test_other_kind_of_model_is_named(model, path, head_class, message):
    model.model[-1] = head_class.__new__(head_class)
    nn.Module.__init__(model.model[-1])
    torch.save({"model": model}, path)
    with pytest.raises(InputError, match=message):
        load_checkpoint(path)


@pytest.mark.parametrize(
    ("file_name", "contents", "message"),
    [
        ("a.pt", b"", "is empty"),
        ("a.pt", b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS pointer"),
        ("a.pt", b"<!DOCTYPE html><html>", "HTML page"),
        ("a.pt", pickle.dumps({}), "plain pickle"),
        ("a.pt", b"\x08\x09\x12\x07pytorch\x1a", "ONNX model"),
        ("a.ONNX", b"\x08\x09", "ONNX model"),
        ("a.engine", b"\x00", "TensorRT engine"),
        ("a.pt", b'\x10\x01\x00\x00{"description": "Ultralytics', "TensorRT engine"),
        ("a.yaml", b"nc: 80", "YAML file, which has no weights"),
        ("a.pt", b"text", "not a PyTorch checkpoint"),
    ],
)
def test_other_file_type_is_named(tmp_path, file_name, contents, message):
    (tmp_path / file_name).write_bytes(contents)
    with pytest.raises(InputError, match=f"{file_name} .*{message}"):
        load_checkpoint(tmp_path / file_name)


def save_truncated(model, path):
    path.write_bytes(save_checkpoint(path, model).read_bytes()[:-1000])


def save_with_corrupt_weights(model, path):
    kernel = model.model[0].conv.weight.detach().half().numpy().tobytes()
    path.write_bytes(save_checkpoint(path, model).read_bytes().replace(kernel, bytes(len(kernel))))


def save_as_original_yolov5(model, path):
    replace_pickle_bytes(save_checkpoint(path, model), b"ultralytics.nn.tasks\n", b"models.yolo\n")


def save_as_torchscript(_, path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("model/data.pkl", b"")
        archive.writestr("model/constants.pkl", b"")


def save_as_openvino_directory(_, path):
    path.mkdir()
    for name in ("model.xml", "model.bin"):
        (path / name).touch()


def save_as_run_directory(model, path):
    (path / "weights").mkdir(parents=True)
    save_checkpoint(path / "weights/best.pt", model)


@pytest.mark.parametrize(
    ("save", "message"),
    [
        (lambda *_: None, "does not exist"),
        (save_truncated, "truncated"),
        (save_with_corrupt_weights, "checksum"),
        (save_as_original_yolov5, "original YOLOv5 repository"),
        (save_as_torchscript, "TorchScript"),
        (save_as_openvino_directory, "OpenVINO"),
        (save_as_run_directory, "a directory; .*weights/best.pt"),
        (lambda model, path: torch.save(model.state_dict(), path), "state dict"),
        (lambda model, path: torch.save({"model": model.state_dict()}, path), "state dict"),
        (lambda _, path: torch.save(nn.Linear(1, 1), path), "Linear, not an ultralytics model"),
        (lambda _, path: torch.save([1], path), "no ultralytics model"),
        (lambda model, path: torch.save(model, path, _use_new_zipfile_serialization=False), "before 1.6"),
        (lambda model, path: save_checkpoint(path, model, 8192), "imgsz, 8192, .* --image-size"),
    ],
)
def test_unusable_checkpoint_is_rejected_with_the_cause(model, path, save, message):
    save(model, path)
    with pytest.raises(InputError, match=message):
        load_checkpoint(path)


class PickledCall:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


def test_pickled_calls_are_not_executed(model, path, tmp_path):
    marker = tmp_path / "executed"
    expression = f"open({str(marker)!r}, 'w')"
    for call in (
        PickledCall(os.mkdir, str(marker)),
        PickledCall(tasks.DetectionModel, TINY_YAML | {"activation": expression}),
    ):
        assert load_checkpoint(save_checkpoint(path, model, callback=call)).classes == list(NAMES)
        torch.save({"model": call}, path)
        with pytest.raises(InputError, match="not an ultralytics model"):
            load_checkpoint(path)
    assert not marker.exists()


def replace_layer(row):
    return {"backbone": [*TINY_YAML["backbone"][:-1], row]}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"activation": "print('executed')"}, "activation .* is unsupported"),
        ({"activation": "nn.ReLU(print('executed'))"}, "activation .* is unsupported"),
        ({"activation": "nn.ReLU() and print('executed')"}, "activation .* is unsupported"),
        (replace_layer([-1, 1, "print", []]), "unsupported module 'print'"),
        (replace_layer([-1, 1, "TorchVision", [16]]), "unsupported module 'TorchVision'"),
        (replace_layer([-1, 1, "Conv", [16, "d"]]), "argument of layer 5 .* not 'd'"),
        (replace_layer([-1, 1, "Conv", [10**6]]), "argument of layer 5"),
        (replace_layer([-1, 1, "SPPF", [16, 5, 5000]]), "repeated blocks"),
        (replace_layer([-1, 10**6, "Conv", [16]]), "repeat count of layer 5"),
        (replace_layer([7, 1, "Conv", [16]]), "input index of layer 5"),
        (replace_layer([-1, 1, "Conv", [8000, 99]]), "parameters; the limit is"),
        ({"width_multiple": 1000}, "width_multiple"),
    ],
)
def test_unsafe_description_is_rejected_on_import_and_on_load(model, path, changes, message, capsys):
    checkpoint = load_checkpoint(save_checkpoint(path, model))
    checkpoint.architecture["yaml"].update(changes)
    with pytest.raises(InputError, match=message):
        network.load_network(checkpoint)
    model.yaml.update(changes)
    with pytest.raises(InputError, match=message):
        load_checkpoint(save_checkpoint(path, model))
    assert "executed" not in capsys.readouterr().out


def test_concurrent_loads_keep_their_activations_and_the_random_state(model, path):
    checkpoints = [load_checkpoint(save_checkpoint(path, model)) for _ in range(2)]
    checkpoints[1].architecture["yaml"]["activation"] = "nn.ReLU()"
    random_state, switch_interval = torch.get_rng_state(), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            networks = list(pool.map(network.load_network, checkpoints * 6))
    finally:
        sys.setswitchinterval(switch_interval)
    activations = [
        {type(layer.act) for layer in loaded.modules() if hasattr(layer, "act")} for loaded in networks
    ]
    assert activations == [{nn.SiLU}, {nn.ReLU}] * 6
    assert torch.equal(torch.get_rng_state(), random_state)
    assert isinstance(modules.Conv.default_act, nn.SiLU)


def test_empty_architecture_is_stock_yolov8_without_letterbox():
    checkpoint = create_checkpoint(["a", "b"], 150, "random")
    stored = dataclasses.replace(checkpoint, architecture={})
    assert (checkpoint.image_size, checkpoint.architecture["letterbox"]) == (160, True)
    assert get_architecture(stored) == checkpoint.architecture | {"letterbox": False}
    assert {int(name.split(".")[1]) for name in network.get_backbone_weights(stored)} == set(range(10))


def test_both_heads_are_resized_and_trained(path):
    save_checkpoint(
        path, build_ultralytics_model(TINY_YAML, end2end=True, reg_max=1, activation="nn.PReLU()"), 64
    )
    checkpoint = Model(load_checkpoint(path)).with_classes([*NAMES, "new"]).checkpoint
    example, calls = Example(lambda: np.full((48, 64, 3), 99, np.uint8), [Box(8, 8, 40, 40, 3)]), []
    weights = training.train(checkpoint, [example], TrainingRun(10, on_loss=lambda *call: calls.append(call)))
    for name in ("cv3.0.2.bias", "cv3.1.2.bias", "one2one_cv3.0.2.bias", "one2one_cv3.1.2.bias"):
        assert weights[f"model.8.{name}"].shape == (4,)
        assert not torch.equal(weights[f"model.8.{name}"], checkpoint.weights[f"model.8.{name}"])
    assert not torch.equal(weights["model.0.conv.weight"], checkpoint.weights["model.0.conv.weight"])
    assert len({tensor.data_ptr() for tensor in weights.values()}) == len(weights)
    assert [tuple(tensor.shape) for tensor in calls[0]] == [(8, 32), (8,)]
    assert calls[-1][1].mean() < calls[0][1].mean()


@pytest.fixture
def hub(model, path, tmp_path, monkeypatch):
    """A loopback hub that serves `model` as the default weights, with the HTTP status `hub.status`."""
    contents = save_checkpoint(path, model).read_bytes()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            server.request_count += 1
            self.send_response(
                server.status if self.path == "/Ultralytics/YOLOv8/resolve/main/yolov8n.pt" else 404
            )
            for name, value in {
                "X-Repo-Commit": "1" * 40,
                "ETag": "2" * 64,
                "Content-Length": len(contents),
            }.items():
                self.send_header(name, value)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(contents)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.status, server.request_count = 200, 0
        endpoint = f"http://127.0.0.1:{server.server_port}"
        for name, value in {
            "ENDPOINT": endpoint,
            "HUGGINGFACE_CO_URL_TEMPLATE": endpoint + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "hub"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
        }.items():
            monkeypatch.setattr(hub_constants, name, value)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_default_weights_are_downloaded_once(hub, model):
    checkpoint = create_checkpoint(None, None, None)
    assert_same_outputs(checkpoint, model)
    hub.request_count = 0
    assert create_checkpoint(None, None, None).architecture == checkpoint.architecture
    assert (checkpoint.pretrained, hub.request_count) == (True, 0)


@pytest.mark.parametrize("status", [403, 503])
def test_failed_download_names_the_alternatives_without_retrying(hub, status):
    hub.status = status
    with pytest.raises(InputError, match=f"--model FILE .* --model random .*{status}"):
        create_checkpoint(None, None, None)
    assert hub.request_count == 1
