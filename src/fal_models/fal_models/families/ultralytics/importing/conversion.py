"""Converts a saved model to an architecture and weights, and verifies that they give the same outputs."""

import math
import re
from typing import Any

import torch
from torch import Tensor, nn
from ultralytics.nn.modules import Conv, ConvTranspose, RepConv, RepVGGDW
from ultralytics.nn.tasks import DetectionModel

from fal_core.errors import InputError
from fal_models.families.ultralytics import architecture, network
from fal_models.families.ultralytics.importing.naming import get_architecture_name
from fal_models.families.ultralytics.importing.saved_model import SavedModel, is_fused

LUMA_WEIGHTS = torch.tensor([0.299, 0.587, 0.114]).view(1, 3, 1, 1)  # OpenCV's, in RGB order
TEST_IMAGE_SIZE = architecture.MAX_STRIDE
TOLERANCE = 1e-3  # relative to the largest output of a layer
# Deeper maps encode the scene more than its objects.
EMBEDDED_STRIDES = (8, 16)
TRAIN_FROM_YAML = "describe the change in the model's YAML, and train or load the weights with that YAML"


def convert_model(saved: SavedModel) -> tuple[dict[str, Any], dict[str, Tensor], list[str]]:
    """Return the architecture, the weights and the notes for the user."""
    notes = list(saved.notes)
    head: Any = saved.layers[-1]
    if head.cv2 is None:
        head.cv2, head.cv3 = head.one2one_cv2, head.one2one_cv3
        notes.append("fuse() removed its one-to-many head, so its one-to-one head is used, with NMS")
    if (channel_count := saved.yaml.get("channels", 3)) not in (1, 3):
        raise InputError(
            f"its input has {channel_count} channels; give a model for color or grayscale images"
        )
    yaml = architecture.normalize_yaml(saved.yaml)
    architecture.validate_yaml(yaml)
    name = get_architecture_name(yaml)
    yaml |= {"nc": len(head.cv3[0][-1].weight), "end2end": getattr(head, "one2one_cv2", None) is not None}

    weights = saved.layers.state_dict(prefix="model.")
    _validate_weights(weights)
    rebuilt = network.build_meta_network(yaml, weights)
    _validate_layer_graph(saved.layers, rebuilt.model)
    saved_modules = dict(saved.layers.named_modules(prefix="model", remove_duplicate=False))
    activations = _find_changed_activations(saved_modules, rebuilt)
    network.set_activations(rebuilt, activations)
    _convert_batch_norms(weights, saved_modules, rebuilt)
    image = torch.rand(1, 3, TEST_IMAGE_SIZE, TEST_IMAGE_SIZE, generator=torch.Generator().manual_seed(0))
    is_grayscale = _expand_grayscale_input(weights)
    if is_grayscale:
        notes.append("a grayscale checkpoint; color frames are converted to gray")
    weights = _select_weights(weights, rebuilt)
    try:
        network.assign_weights(rebuilt, weights)
    except RuntimeError as error:
        cause = str(error).splitlines()[-1].strip()
        raise InputError(f"its tensors do not fit its YAML ({cause}); {TRAIN_FROM_YAML}") from error

    saved_image = (image * LUMA_WEIGHTS).sum(1, keepdim=True) if is_grayscale else image
    strides = _compare_layers(saved.layers, rebuilt.eval().model, saved_image, image)
    level_strides = [strides[index] for index in network.get_input_indices(head)]
    if level_strides != head.stride.tolist():
        raise InputError(
            f"its head has the strides {head.stride.tolist()}, but its inputs have {level_strides}"
        )
    description = {
        "yaml": yaml,
        "activations": activations,
        "name": name,
        "stride": max(architecture.MIN_STRIDE, *strides.values()),
        "level_strides": level_strides,
        "embedded_layers": _select_embedded_layers(strides, len(yaml["backbone"])),
        "letterbox": True,
    }
    return description, weights, notes


def _validate_weights(weights: dict[str, Tensor]) -> None:
    for name, tensor in weights.items():
        if not tensor.isfinite().all():
            raise InputError(
                f"its tensor {name} has NaN or infinite values, as after a diverged training run; give an"
                " earlier checkpoint"
            )
        if (
            name.endswith(".dfl.conv.weight")
            and (tensor.flatten() - torch.arange(tensor.numel())).abs().max() > 0.01
        ):
            raise InputError(f"the constant tensor {name} was modified; exclude it from pruning and training")


def _validate_layer_graph(saved_layers: nn.Sequential, layers: nn.Sequential) -> None:
    if list(map(network.get_input_indices, saved_layers)) != list(map(network.get_input_indices, layers)):
        raise InputError(f"its layers were added, removed or reconnected in code; {TRAIN_FROM_YAML}")


def _find_changed_activations(saved_modules: dict[str, nn.Module], rebuilt: DetectionModel) -> dict[str, str]:
    def format_activation(module: nn.Module | None) -> str | None:
        if type(module).__name__ not in architecture.ACTIVATIONS:
            return None
        return "nn." + re.sub(r"(, )?inplace=True", "", repr(module))

    return {
        name: expression
        for name, module in rebuilt.named_modules(remove_duplicate=False)
        if format_activation(module)
        and (expression := format_activation(saved_modules.get(name)))
        and expression != format_activation(module)
    }


def _convert_batch_norms(
    weights: dict[str, Tensor], saved_modules: dict[str, Any], rebuilt: DetectionModel
) -> None:
    """Update `weights` for the batch norms of `rebuilt`: add those that were fused, and adapt to its eps."""

    def add_convolution(name: str, module: Any, kernel: Tensor, bias: Tensor, scale: float = 1) -> None:
        kernel_name = "conv_transpose" if isinstance(module, ConvTranspose) else "conv"
        weights.pop(f"{name}.{kernel_name}.bias", None)
        weights[f"{name}.{kernel_name}.weight"] = kernel
        # The statistics 0 and 1 mark the layer for `batch_norms.initialize_statistics`.
        weights.update(nn.BatchNorm2d(len(bias)).state_dict(prefix=f"{name}.bn."))
        weights[f"{name}.bn.weight"] = torch.full_like(bias, scale * math.sqrt(1 + module.bn.eps))
        weights[f"{name}.bn.bias"] = bias

    for name, module in rebuilt.named_modules():
        saved = saved_modules.get(name)
        if isinstance(saved, nn.BatchNorm2d) and isinstance(module, nn.BatchNorm2d):
            variance = weights[f"{name}.running_var"]
            ratio = (variance + module.eps) / (variance + saved.eps)
            weights[f"{name}.weight"] = weights[f"{name}.weight"] * ratio.sqrt()
        elif saved is None or not is_fused(saved):
            continue
        elif isinstance(module, RepConv | RepVGGDW) and type(saved) is type(module):
            (main_name, main), (side_name, side) = (
                (f"{name}.{key}", child) for key, child in module.named_children() if isinstance(child, Conv)
            )
            kernel, bias = weights.pop(f"{name}.conv.weight"), weights.pop(f"{name}.conv.bias")
            add_convolution(main_name, main, kernel, bias)
            # The side branch starts with zero scale, and with a non-zero kernel so that it has a gradient.
            margin = (kernel.shape[2] - side.conv.kernel_size[0]) // 2
            center = kernel[..., margin:-margin, margin:-margin]
            add_convolution(side_name, side, center, torch.zeros_like(bias), scale=0)
        elif isinstance(saved, Conv | ConvTranspose) and isinstance(
            getattr(module, "bn", None), nn.BatchNorm2d
        ):
            fused = saved.conv if isinstance(saved, Conv) else saved.conv_transpose
            add_convolution(name, module, fused.weight, fused.bias)


def _expand_grayscale_input(weights: dict[str, Tensor]) -> bool:
    """Make a first convolution with one input channel read the luma of RGB. Return whether it had one."""
    name, kernel = next((name, tensor) for name, tensor in weights.items() if tensor.ndim == 4)
    if kernel.shape[1] == 1:
        weights[name] = kernel * LUMA_WEIGHTS
    return kernel.shape[1] == 1


def _select_weights(weights: dict[str, Tensor], rebuilt: DetectionModel) -> dict[str, Tensor]:
    """Return the tensors that `rebuilt` uses, without others such as a profiler's counters."""
    names = list(rebuilt.state_dict())
    if missing_names := [name for name in names if name not in weights]:
        raise InputError(f"it has no tensor {missing_names[0]}, which its YAML requires; {TRAIN_FROM_YAML}")
    names += [f"{name}.bias" for name, layer in rebuilt.named_modules() if isinstance(layer, nn.Conv2d)]
    return {name: weights[name].contiguous().clone() for name in names if name in weights}


@torch.no_grad()
def _compare_layers(saved_layers: Any, layers: Any, saved_image: Tensor, image: Tensor) -> dict[int, int]:
    """Raise `InputError` unless each layer gives its saved counterpart's output. Return the maps' strides."""
    saved_outputs, outputs, strides = {-1: saved_image}, {-1: image}, {}
    for saved, layer in zip(saved_layers, layers, strict=True):
        expected = _run_layer(saved, network.select_inputs(saved, saved_outputs))
        try:
            actual = _run_layer(layer, network.select_inputs(layer, outputs))
            for tensor, expected_tensor in zip(_to_list(actual), _to_list(expected), strict=True):
                tolerance = TOLERANCE * expected_tensor.abs().max().item()
                torch.testing.assert_close(tensor, expected_tensor, rtol=0, atol=tolerance)
        except (AssertionError, RuntimeError, ValueError) as error:
            raise InputError(
                f"layer {layer.i} ({type(layer).__name__}) was changed in code, and does not give the output"
                f" that its YAML describes; {TRAIN_FROM_YAML}"
            ) from error
        # Both networks continue from the same values, so that rounding errors do not accumulate.
        saved_outputs[layer.i] = expected
        outputs[layer.i] = actual if expected is saved_image else expected
        if isinstance(expected, Tensor):
            if expected.shape[2] > TEST_IMAGE_SIZE:
                raise InputError(f"the output of layer {layer.i} is larger than the image")
            strides[layer.i] = TEST_IMAGE_SIZE // expected.shape[2]
    return strides


def _run_layer(layer: Any, inputs: Any) -> Any:
    if not hasattr(layer, "reg_max"):
        return layer(inputs)
    return [
        branch(feature)
        for name in ("cv2", "cv3", "one2one_cv2", "one2one_cv3")
        for branch, feature in zip(getattr(layer, name, None) or [], inputs, strict=False)
    ]


def _to_list(output: Any) -> list[Tensor]:
    return [output] if isinstance(output, Tensor) else list(output)


def _select_embedded_layers(strides: dict[int, int], backbone_length: int) -> list[int]:
    """Return the last backbone layer with the stride that is nearest to each of `EMBEDDED_STRIDES`."""
    candidates = [index for index in reversed(strides) if index < backbone_length]
    return sorted(
        {
            min(candidates, key=lambda index: abs(math.log2(strides[index] / stride)))
            for stride in EMBEDDED_STRIDES
        }
    )
