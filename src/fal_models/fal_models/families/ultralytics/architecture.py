"""A detector's architecture description, and its validation.

`Checkpoint.architecture` has these keys:

- `yaml`: the ultralytics model dict, which ends in a `Detect` head.
- `activations`: by module name, the activations that differ from those that `yaml` builds.
- `name`: for display, such as "YOLO11n".
- `stride`: the height and width of an input are multiples of it.
- `level_strides`: the stride of each input of the head.
- `embedded_layers`: the indices of the backbone layers from which the embedding is computed.
- `letterbox`: whether preprocessing and NMS are those of ultralytics.
- `import`: the `kept_classes` and `notes` of the import, for display.

ultralytics evaluates the strings of a model dict, so only known names and literal values are accepted.
"""

import ast
import copy
import functools
import reprlib
from typing import Any

from torch import nn
from ultralytics.utils import ROOT, YAML

from fal_core.checkpoint import Checkpoint
from fal_core.errors import InputError

MAX_LAYERS = 256
MAX_BLOCKS = 1024  # the sum of all layers' repeat counts
MAX_ARGUMENT = 8192
MAX_ARGUMENT_COUNT = 16
MAX_MULTIPLIER = 8  # of depth, width and upsampling
MAX_REG_MAX = 128
MAX_STRIDE = 128
MIN_STRIDE = 32  # ultralytics pads to at least this

ACTIVATIONS = frozenset(
    [
        "CELU",
        "ELU",
        "GELU",
        "Hardsigmoid",
        "Hardswish",
        "Hardtanh",
        "Identity",
        "LeakyReLU",
        "Mish",
        "PReLU",
        "ReLU",
        "ReLU6",
        "SELU",
        "SiLU",
        "Sigmoid",
        "Softplus",
        "Tanh",
    ]
)
TORCH_LAYERS = ACTIVATIONS | frozenset(
    [
        "AvgPool2d",
        "BatchNorm2d",
        "Conv2d",
        "ConvTranspose2d",
        "Dropout",
        "Dropout2d",
        "MaxPool2d",
        "Upsample",
        "ZeroPad2d",
    ]
)
ULTRALYTICS_LAYERS = frozenset(
    [
        "A2C2f",
        "AConv",
        "ADown",
        "Bottleneck",
        "BottleneckCSP",
        "C1",
        "C2",
        "C2PSA",
        "C2f",
        "C2fCIB",
        "C2fPSA",
        "C3",
        "C3Ghost",
        "C3k2",
        "C3x",
        "CBFuse",
        "CBLinear",
        "Concat",
        "Conv",
        "ConvTranspose",
        "DWConv",
        "DWConvTranspose2d",
        "ELAN1",
        "Focus",
        "GhostBottleneck",
        "GhostConv",
        "HGBlock",
        "HGStem",
        "PSA",
        "RepC3",
        "RepNCSPELAN4",
        "ResNetLayer",
        "SCDown",
        "SPP",
        "SPPELAN",
        "SPPF",
    ]
)
LAYER_NAMES = ULTRALYTICS_LAYERS | {f"nn.{name}" for name in TORCH_LAYERS}
REPEAT_ARGUMENT_INDICES = {"RepNCSPELAN4": 3, "ResNetLayer": 4, "SPPF": 2}
UPSAMPLING_MODES = ("nearest", "bilinear", "bicubic")
NUMBER_LIMITS = {"depth_multiple": MAX_MULTIPLIER, "width_multiple": MAX_MULTIPLIER, "reg_max": MAX_REG_MAX}
SCALE_BY_STEM_WIDTH = {16: "n", 32: "s", 48: "m", 64: "l", 80: "x"}


def get_architecture(checkpoint: Checkpoint) -> dict[str, Any]:
    """Return a validated copy of the complete architecture of `checkpoint`.

    An empty `checkpoint.architecture`, as in a model file of format 2, means stock YOLOv8 without letterbox.
    """
    architecture = copy.deepcopy(checkpoint.architecture) or create_yolov8_architecture(
        SCALE_BY_STEM_WIDTH[len(checkpoint.weights["model.0.conv.weight"])], letterbox=False
    )
    validate_architecture(architecture)
    architecture["yaml"]["nc"] = len(checkpoint.classes)
    return architecture


def create_yolov8_architecture(scale: str, *, letterbox: bool) -> dict[str, Any]:
    """Return the architecture of stock YOLOv8 at `scale` ("n" to "x")."""
    return {
        "yaml": normalize_yaml(read_stock_yaml("v8/yolov8.yaml") | {"scale": scale}),
        "activations": {},
        "name": f"YOLOv8{scale}",
        "stride": 32,
        "level_strides": [8, 16, 32],
        "embedded_layers": [4, 6],
        "letterbox": letterbox,
        "import": {"kept_classes": [], "notes": []},
    }


@functools.cache
def read_stock_yaml(relative_path: str) -> dict[str, Any]:
    """Return a model dict that ultralytics ships. The result is cached, and must not be modified."""
    return YAML.load(ROOT / "cfg/models" / relative_path)


def normalize_yaml(yaml: dict[str, Any]) -> dict[str, Any]:
    """Return a copy of `yaml` with one scale, parsed arguments, and a `Detect` head for RGB images.

    Keys that do not affect the network are removed.
    """
    *layers, head = (
        [source, repeats, "nn.Identity" if module == "Silence" else module, _parse_argument(arguments)]
        for source, repeats, module, arguments in [*yaml["backbone"], *yaml["head"]]
    )
    backbone_length = len(yaml["backbone"])
    normalized = {key: yaml[key] for key in ("nc", "activation", *NUMBER_LIMITS) if yaml.get(key)}
    if scales := yaml.get("scales"):
        scale = yaml.get("scale") or next(iter(scales))
        normalized |= {"scale": scale, "scales": {scale: list(scales[scale])}}
    return normalized | {
        "channels": 3,
        "end2end": bool(yaml.get("end2end")) or head[2] == "v10Detect",
        "backbone": layers[:backbone_length],
        "head": [*layers[backbone_length:], [head[0], 1, "Detect", ["nc"]]],
    }


def validate_architecture(architecture: dict[str, Any]) -> None:
    """Raise `InputError` unless `architecture` has only known modules and values within the size limits."""
    try:
        yaml = architecture["yaml"]
        validate_yaml(yaml)
        for expression in architecture["activations"].values():
            create_activation(expression)
        for stride in (architecture["stride"], *architecture["level_strides"]):
            _validate_number("a stride", stride, 1, MAX_STRIDE)
        for index in architecture["embedded_layers"]:
            _validate_number("an embedded layer index", index, 0, len(yaml["backbone"]) - 1)
    except InputError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"the architecture description is malformed: {error!r}") from error


def validate_yaml(yaml: dict[str, Any]) -> None:
    """Raise `InputError` unless `yaml`, a result of `normalize_yaml`, is safe to pass to ultralytics."""
    layers = yaml["backbone"] + yaml["head"]
    _validate_number("the layer count", len(layers), 2, MAX_LAYERS)
    for key, limit in NUMBER_LIMITS.items():
        _validate_number(key, yaml.get(key, 1), 0, limit)
    depth = yaml.get("depth_multiple", 1)
    if "scales" in yaml:
        depth, width, max_channels = yaml["scales"][yaml["scale"]]
        _validate_number("the depth multiplier", depth, 0, MAX_MULTIPLIER)
        _validate_number("the width multiplier", width, 0, MAX_MULTIPLIER)
        _validate_number("max_channels", max_channels, 1, MAX_ARGUMENT)
    if "activation" in yaml:
        create_activation(yaml["activation"])
    if layers[-1][1:] != [1, "Detect", ["nc"]]:
        raise InputError(f"the last layer must be Detect, not {reprlib.repr(layers[-1])}")

    block_count = 0
    for index, (sources, repeats, module, arguments) in enumerate(layers):
        for source in sources if isinstance(sources, list) else [sources]:
            _validate_number(f"an input index of layer {index}", source, -max(index, 1), index - 1)
        if index == len(layers) - 1:
            break
        if module not in LAYER_NAMES:
            raise InputError(f"layer {index} has the unsupported module {reprlib.repr(module)}")
        _validate_number(f"the repeat count of layer {index}", repeats, 1, MAX_BLOCKS)
        _validate_arguments(f"layer {index} ({module})", arguments)
        if module == "nn.Upsample":
            _validate_number(f"the scale factor of layer {index}", arguments[1], 0, MAX_MULTIPLIER)
        inner_repeats = arguments[REPEAT_ARGUMENT_INDICES.get(module, len(arguments)) :][:1] or [1]
        block_count += max(round(repeats * depth), 1) * max(inner_repeats[0], 1)
    _validate_number("the number of repeated blocks", block_count, 1, MAX_BLOCKS)


def create_activation(expression: str) -> nn.Module:
    """Build the activation of an `expression` such as "nn.LeakyReLU(0.1)", without evaluating it."""
    try:
        call = ast.parse(expression.strip(), mode="eval").body
        if not isinstance(call, ast.Call):
            raise TypeError("not a call")
        namespace, _, name = ast.unparse(call.func).rpartition(".")
        if namespace not in ("nn", "torch.nn") or name not in ACTIVATIONS:
            raise ValueError("unknown class")
        arguments = [ast.literal_eval(argument) for argument in call.args]
        keywords = {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in call.keywords}
        for value in (*arguments, *keywords.values()):
            if value not in ("none", "tanh"):  # the modes of GELU
                _validate_number("an argument", value, -MAX_ARGUMENT, MAX_ARGUMENT)
        return getattr(nn, name)(*arguments, **keywords)
    except (AttributeError, SyntaxError, TypeError, ValueError) as error:
        raise InputError(
            f"the activation {reprlib.repr(expression)} is unsupported: expected nn.NAME(...) with literal"
            f" arguments, where NAME is one of {', '.join(sorted(ACTIVATIONS))}"
        ) from error


def _parse_argument(argument: Any) -> Any:
    """Convert tuples to lists, and strings such as "None" to their values."""
    if isinstance(argument, str):
        try:
            argument = ast.literal_eval(argument)
        except (SyntaxError, ValueError):
            return argument
    return list(map(_parse_argument, argument)) if isinstance(argument, list | tuple) else argument


def _validate_arguments(layer_name: str, arguments: list[Any]) -> None:
    _validate_number(f"the argument count of {layer_name}", len(arguments), 0, MAX_ARGUMENT_COUNT)
    for argument in arguments:
        if isinstance(argument, list):
            _validate_arguments(layer_name, argument)
        elif argument not in (None, *UPSAMPLING_MODES):
            _validate_number(f"an argument of {layer_name}", argument, -MAX_ARGUMENT, MAX_ARGUMENT)


def _validate_number(name: str, value: Any, minimum: int, maximum: int) -> None:
    if not isinstance(value, int | float) or not minimum <= value <= maximum:
        raise InputError(f"{name} must be a number from {minimum} to {maximum}, not {reprlib.repr(value)}")
