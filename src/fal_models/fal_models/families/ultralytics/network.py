"""Builds a detector's network from its architecture, and runs the backbone and the neck separately."""

import copy
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from ultralytics.nn.modules import Conv, Detect
from ultralytics.nn.tasks import DetectionModel, parse_model
from ultralytics.utils.torch_utils import initialize_weights

from fal_core.checkpoint import Checkpoint
from fal_core.errors import InputError
from fal_models.families.ultralytics.architecture import create_activation, get_architecture

MAX_PARAMETERS = 500_000_000
# The names of the layers that have one output channel per class.
CLASS_LAYER_PATTERN = r"model\.\d+\.(one2one_)?cv3\.(?P<level>\d+)\.2"

_build_lock = threading.Lock()


def load_network(checkpoint: Checkpoint) -> DetectionModel:
    """Build the network of `checkpoint` with a copy of its weights, on the CPU and in training mode.

    This is thread-safe, and does not use torch's random generator.
    """
    architecture = get_architecture(checkpoint)
    network = build_meta_network(architecture["yaml"], checkpoint.weights)
    set_activations(network, architecture["activations"])
    assign_weights(network, checkpoint.weights)
    network.names = dict(enumerate(checkpoint.classes))
    network.stride = network.model[-1].stride = torch.tensor(architecture["level_strides"]).float()
    network.embedded_layers = architecture["embedded_layers"]
    return network


def build_random_network(yaml: dict[str, Any]) -> DetectionModel:
    """Build the network of a validated `yaml`, initialized from torch's random generator."""
    with _lock_class_attributes():
        return DetectionModel(copy.deepcopy(yaml), verbose=False)


def build_meta_network(yaml: dict[str, Any], weights: Mapping[str, Tensor]) -> DetectionModel:
    """Build the network of a validated `yaml` on the meta device, for `assign_weights`.

    The names in `weights` determine whether the class branches use depthwise convolutions, since ultralytics
    releases differ in that for the same `yaml`.
    """
    # DetectionModel.__init__ would also run a forward pass, to measure the strides.
    network = DetectionModel.__new__(DetectionModel)
    nn.Module.__init__(network)
    network.yaml, network.inplace = yaml, True
    with _lock_class_attributes(), torch.device("meta"):
        network.model, network.save = parse_model(copy.deepcopy(yaml), ch=3, verbose=False)
        head = network.model[-1]
        is_depthwise = f"model.{head.i}.cv3.0.0.0.conv.weight" in weights
        if is_depthwise != isinstance(head.cv3[0][0], nn.Sequential):
            _replace_class_branches(head, is_depthwise)
    if (parameter_count := sum(map(Tensor.numel, network.parameters()))) > MAX_PARAMETERS:
        raise InputError(f"the network has {parameter_count:,} parameters; the limit is {MAX_PARAMETERS:,}")
    head.inplace, head.stride = True, torch.zeros(head.nl)
    initialize_weights(network)  # sets only the batch norms' eps and momentum
    return network


def set_activations(network: DetectionModel, activations: Mapping[str, str]) -> None:
    """Replace the modules that the keys of `activations` name."""
    for name, expression in activations.items():
        parent_name, _, attribute = name.rpartition(".")
        network.get_submodule(parent_name).add_module(attribute, create_activation(expression))


def assign_weights(network: DetectionModel, weights: Mapping[str, Tensor]) -> None:
    """Load a copy of `weights` into a meta `network`, whose layers take their channel counts from them.

    Those counts differ from the YAML's in a pruned network, and in a head whose classes have changed.
    """
    for name, layer in network.named_modules():
        weight = weights.get(f"{name}.weight")
        if weight is None:
            continue
        if isinstance(layer, nn.Conv2d):
            if 1 < layer.groups == layer.in_channels == layer.out_channels:
                layer.groups = len(weight)
            layer.out_channels, layer.in_channels = len(weight), weight.shape[1] * layer.groups
            layer.weight = nn.Parameter(
                torch.empty(*weight.shape[:2], *layer.kernel_size, device="meta"), layer.weight.requires_grad
            )
            has_bias = f"{name}.bias" in weights
            layer.bias = nn.Parameter(torch.empty(len(weight), device="meta")) if has_bias else None
        elif isinstance(layer, nn.BatchNorm2d) and layer.num_features != len(weight):
            nn.BatchNorm2d.__init__(layer, len(weight), layer.eps, layer.momentum, device="meta")
    network.load_state_dict(
        {name: tensor.clone(memory_format=torch.contiguous_format) for name, tensor in weights.items()},
        assign=True,
    )


def get_backbone(network: DetectionModel) -> Any:
    """Return the backbone as an `nn.Sequential` that shares the layers of `network`."""
    return network.model[: len(network.yaml["backbone"])]


def get_backbone_weights(checkpoint: Checkpoint) -> dict[str, Tensor]:
    layer_count = len(get_architecture(checkpoint)["yaml"]["backbone"])
    return {
        name: tensor for name, tensor in checkpoint.weights.items() if int(name.split(".")[1]) < layer_count
    }


def run_backbone(network: DetectionModel, images: Tensor) -> dict[int, Tensor]:
    """Return the backbone outputs that later layers or the embedding read, by ascending layer index.

    `images` is (N, 3, H, W).
    """
    backbone, outputs = get_backbone(network), {-1: images}
    for layer in backbone:
        outputs[layer.i] = layer(select_inputs(layer, outputs))
    indices = {index for layer in network.model[len(backbone) :] for index in get_input_indices(layer)}
    return {
        index: outputs[index] for index in sorted({*indices, *network.embedded_layers}) if index in outputs
    }


def run_neck(network: DetectionModel, features: Mapping[int, Tensor]) -> list[Tensor]:
    """Return the feature maps that the detection head reads, from the result of `run_backbone`."""
    outputs = dict(features)
    for layer in network.model[len(network.yaml["backbone"]) : -1]:
        outputs[layer.i] = layer(select_inputs(layer, outputs))
    return select_inputs(network.model[-1], outputs)


def get_embedded_features(network: DetectionModel, features: Mapping[int, Tensor]) -> list[Tensor]:
    """Return the maps in `features`, the result of `run_backbone`, from which the embedding is computed."""
    return [features[index] for index in network.embedded_layers]


def compute_channel_variances(features: list[Tensor]) -> list[Tensor]:
    """Return the (N, C) spatial variances of each map in `features`, the result of `get_embedded_features`.

    A small object changes a channel's variance measurably, but not its mean.
    """
    return [feature.var((2, 3), correction=0) for feature in features]


def get_input_indices(layer: Any) -> list[int]:
    """Return the absolute indices of the layers whose outputs `layer` reads. The image has index -1."""
    sources = [layer.f] if isinstance(layer.f, int) else layer.f
    return [layer.i + source if source < 0 else source for source in sources]


def select_inputs(layer: Any, outputs: Mapping[int, Tensor]) -> Any:
    """Return the argument of `layer`, a tensor or a list of tensors, from the `outputs` of earlier layers."""
    inputs = [outputs[index] for index in get_input_indices(layer)]
    return inputs[0] if isinstance(layer.f, int) else inputs


@contextmanager
def _lock_class_attributes() -> Iterator[None]:
    """Serialize calls of `parse_model`, and restore the class attributes that it sets, even if it raises."""
    with _build_lock:
        default_activation, is_legacy = Conv.default_act, Detect.legacy
        try:
            yield
        finally:
            Conv.default_act, Detect.legacy = default_activation, is_legacy


def _replace_class_branches(head: Detect, is_depthwise: bool) -> None:
    Conv.default_act, Detect.legacy = head.cv2[0][0].act, not is_depthwise
    channel_counts = [branch[0].conv.in_channels for branch in head.cv2]
    template = Detect(head.nc, head.reg_max, end2end=hasattr(head, "one2one_cv3"), ch=channel_counts)
    for name, branches in template.named_children():
        if name.endswith("cv3"):
            head.add_module(name, branches)
