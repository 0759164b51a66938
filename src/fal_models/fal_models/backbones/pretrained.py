"""Pretrained image models in timm or transformers format, from the Hugging Face hub or a directory.

A backbone can be rebuilt from its description and weights alone, so robots need no access to the hub.
"""

import json
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fal_core.errors import InputError
from fal_models import devices
from fal_models.backbones import feature_cache
from fal_models.state_dicts import compute_weights_digest

DEFAULT_SIDE = 224
BATCH_SIZE = 16
FILE_KINDS = {
    **dict.fromkeys((".pt", ".pth", ".ckpt"), "a PyTorch checkpoint"),
    **dict.fromkeys((".engine", ".trt", ".plan"), "a TensorRT engine"),
    ".onnx": "an ONNX model",
    ".safetensors": "a safetensors file",
}


class BackboneModule(nn.Module):
    """Maps (N, 3, side, side) RGB images with values in [0, 1] to (N, D) float32 features."""

    def __init__(self, network: nn.Module, description: dict[str, Any]) -> None:
        super().__init__()
        self.network, self._description = network, description

    def forward(self, images: Tensor) -> Tensor:
        description = self._description
        output = self.network(devices.standardize_channels(images, description["mean"], description["std"]))
        if description["library"] == "transformers":
            output = output.pooler_output if description["pooled"] else output.last_hidden_state[:, 0]
        return output.flatten(1).float()


class Backbone:
    """An immutable network that embeds images. `description` is the JSON from which it is rebuilt.

    `is_frozen` means that later models have the same weights, so its features are worth caching.
    """

    def __init__(self, network: nn.Module, description: dict[str, Any], is_frozen: bool = True) -> None:
        self.description, self.is_frozen = description, is_frozen
        self.version = compute_weights_digest(f"backbone 1 at {description['side']}", network.state_dict())
        self._device = devices.select_device()
        self.module = BackboneModule(network, description).eval().requires_grad_(False).to(self._device)

    @classmethod
    def from_pretrained(cls, name: str, side: int | None = None) -> "Backbone":
        """Load the hub model or directory `name`, for square inputs of `side` pixels."""
        _reject_model_file(Path(name))
        try:
            config = _read_json(name, "config.json")
            load_network = _load_transformers_model if "model_type" in config else _load_timm_model
            backbone = cls(*load_network(name, side))
            backbone.embed_images([np.zeros((8, 8, 3), np.uint8)])
        except Exception as error:  # the hub client, timm and transformers each raise their own types
            cause = (str(error).strip() or type(error).__name__).splitlines()[0]
            raise InputError(
                f"cannot load the image model {name!r}. Give a hub name, such as timm/resnet18.a1_in1k, or a"
                f" directory that contains its files. Cause: {cause}"
            ) from error
        return backbone

    @classmethod
    def from_weights(
        cls, description: dict[str, Any], weights: dict[str, Tensor], is_frozen: bool = True
    ) -> "Backbone":
        """Rebuild a backbone from its `description` and the result of `state_dict`."""
        if description["library"] == "timm":
            import timm

            network = timm.create_model(description["architecture"], num_classes=0, **description["options"])
        else:
            from transformers import AutoConfig, AutoModel

            network = AutoModel.from_config(AutoConfig.for_model(**description["config"])).float()
        network.load_state_dict(weights)
        return cls(network, description, is_frozen)

    def state_dict(self) -> dict[str, Tensor]:
        return {name: tensor.cpu() for name, tensor in self.module.network.state_dict().items()}

    def embed_images(self, images: Sequence[np.ndarray]) -> Tensor:
        """Return the (N, D) float32 features of BGR `images`, on the backbone's device."""
        batches = (images[start : start + BATCH_SIZE] for start in range(0, len(images), BATCH_SIZE))
        if not self.is_frozen:
            return torch.cat([self._run_network(batch) for batch in batches])
        return torch.cat(
            [feature_cache.get_cached_features(self.version, batch, self._run_network) for batch in batches]
        )

    @torch.no_grad()
    def _run_network(self, images: Sequence[np.ndarray]) -> Tensor:
        batch = devices.to_batch(
            [devices.resize_to_square(image, self.description["side"]) for image in images], self._device
        )
        with devices.use_mixed_precision(self._device):
            return self.module(batch)


def compute_weight_scale(network: nn.Module) -> float:
    """Return the median RMS of the weight matrices of `network`.

    Adam's steps have an absolute size, and this scale differs severalfold between pretraining recipes.
    """
    matrices = (parameter.detach() for parameter in network.parameters() if parameter.dim() > 1)
    return statistics.median(float(matrix.square().mean().sqrt()) for matrix in matrices)


def _reject_model_file(path: Path) -> None:
    """Raise `InputError` if `path` names a single file, so that its name is not sent to the hub."""
    suffix = path.suffix.lower()
    if path.is_file() or (suffix in FILE_KINDS and not path.is_dir()):
        hint = "; an ultralytics detector needs --task detection" if suffix == ".pt" else ""
        raise InputError(
            f"{path} is {FILE_KINDS.get(suffix, 'a single file')}, not a backbone. Give a hub name, such as"
            f" timm/resnet18.a1_in1k, or a directory with a config.json in timm or transformers format{hint}"
        )


def _read_json(name: str, file_name: str) -> dict[str, Any]:
    from huggingface_hub import hf_hub_download

    return json.loads(
        (
            Path(name, file_name) if Path(name).is_dir() else Path(hf_hub_download(name, file_name))
        ).read_bytes()
    )


def _load_timm_model(name: str, side: int | None) -> tuple[nn.Module, dict[str, Any]]:
    import timm

    config = _read_json(name, "config.json")
    pretrained_config = config["pretrained_cfg"]
    side = side or min(DEFAULT_SIDE, pretrained_config["input_size"][-1])
    options = config.get("model_args", {}) | (
        {"img_size": side} if pretrained_config.get("fixed_input_size") else {}
    )
    model_name = f"local-dir:{name}" if Path(name).is_dir() else f"hf-hub:{name}"
    network = timm.create_model(model_name, pretrained=True, num_classes=0, **options)
    description = {"library": "timm", "architecture": config["architecture"], "options": options}
    return network, description | {
        "side": side,
        "mean": pretrained_config["mean"],
        "std": pretrained_config["std"],
    }


def _load_transformers_model(name: str, side: int | None) -> tuple[nn.Module, dict[str, Any]]:
    from transformers import AutoConfig, AutoModel, logging

    logging.set_verbosity_error()  # suppresses the list of unused classification head weights
    logging.disable_progress_bar()
    config = AutoConfig.from_pretrained(name, trust_remote_code=False)
    config = getattr(config, "vision_config", config)  # CLIP has a text model too
    network, loading_info = AutoModel.from_pretrained(
        name, config=config, dtype=torch.float32, trust_remote_code=False, output_loading_info=True
    )
    if missing_keys := [key for key in loading_info["missing_keys"] if "pooler" not in key]:
        raise ValueError(f"the weights file has no tensor {missing_keys[0]!r}")
    preprocessor_config = _read_json(name, "preprocessor_config.json")
    size = preprocessor_config.get("crop_size") or preprocessor_config.get("size") or DEFAULT_SIDE
    return network, {
        "library": "transformers",
        "config": {
            key: value for key, value in config.to_dict().items() if key not in ("id2label", "label2id")
        },
        "pooled": not loading_info["missing_keys"],  # classifier checkpoints have no pooler weights
        "side": side or (size if isinstance(size, int) else max(filter(None, size.values()))),
        "mean": preprocessor_config["image_mean"],
        "std": preprocessor_config["image_std"],
    }
