"""Device and precision selection, and image preprocessing."""

import os
from collections.abc import Sequence

import cv2
import numpy as np
import torch
from torch import Tensor

from fal_models.inference.preprocessing import PADDING_GRAY, round_up_to_stride


def select_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def set_thread_count(count: int) -> None:
    """Limit the thread pools of BLAS, OpenMP, torch, OpenCV and later OpenVINO runtimes to `count` each."""
    from threadpoolctl import threadpool_limits  # imported late, since robots do not install it

    os.environ["OMP_NUM_THREADS"] = str(count)
    threadpool_limits(count)
    torch.set_num_threads(count)
    cv2.setNumThreads(count)


def has_bf16(device: torch.device) -> bool:
    """Return whether `device` computes in bf16 natively, without emulation."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def use_mixed_precision(device: torch.device) -> torch.autocast:
    """Return a bf16 autocast context, which is disabled if `device` has no native bf16."""
    # A CUDA graph cannot capture the cache of cast weights.
    return torch.autocast(device.type, torch.bfloat16, enabled=has_bf16(device), cache_enabled=False)


def resize_image(image: np.ndarray, image_size: int, interpolation: int = cv2.INTER_LINEAR) -> np.ndarray:
    """Downscale `image` so that its long side is at most `image_size` pixels.

    A smaller image is returned unchanged, since upscaling costs time and adds no detail.
    """
    height, width = image.shape[:2]
    ratio = image_size / max(height, width)
    if ratio >= 1:
        return image
    size = (max(1, round(width * ratio)), max(1, round(height * ratio)))
    return cv2.resize(image, size, interpolation=interpolation)


def resize_to_square(image: np.ndarray, side: int) -> np.ndarray:
    """Stretch `image` to `side` x `side` pixels. A crop could remove the region that determines the class."""
    is_downscaling = min(image.shape[:2]) >= side
    return cv2.resize(
        image, (side, side), interpolation=cv2.INTER_AREA if is_downscaling else cv2.INTER_LINEAR
    )


def to_batch(images: Sequence[np.ndarray], device: torch.device, stride: int = 1) -> Tensor:
    """Convert BGR uint8 `images` to a padded (N, 3, H, W) RGB tensor on `device`, with values in [0, 1]."""
    return normalize_pixels(torch.from_numpy(pad_images(images, stride)).to(device))


def pad_images(images: Sequence[np.ndarray], stride: int) -> np.ndarray:
    """Stack BGR `images` into an (N, H, W, 3) RGB uint8 array whose H and W are multiples of `stride`.

    The padding is on the right and at the bottom, so pixel coordinates do not change.
    """
    height, width = (
        round_up_to_stride(max(image.shape[axis] for image in images), stride) for axis in (0, 1)
    )
    batch = np.full((len(images), height, width, 3), PADDING_GRAY, np.uint8)
    for padded_image, image in zip(batch, images, strict=True):
        padded_image[: image.shape[0], : image.shape[1]] = cv2.cvtColor(image, cv2.COLOR_BGR2RGB)
    return batch


def normalize_pixels(batch: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """Convert an (N, H, W, 3) uint8 `batch` to (N, 3, H, W), with values in [0, 1]."""
    return batch.permute(0, 3, 1, 2).to(dtype).div_(255)


def standardize_channels(batch: Tensor, mean: Sequence[float], std: Sequence[float]) -> Tensor:
    # Filled on the device, since a CUDA graph cannot capture a copy from the host.
    means, stds = (
        torch.cat([batch.new_full((1, 1, 1), value) for value in values]) for values in (mean, std)
    )
    return (batch - means) / stds


def concatenate_normalized(parts: Sequence[Tensor]) -> Tensor:
    """L2-normalize the rows of each (N, D) tensor in `parts`, and concatenate the tensors along D."""
    return torch.cat([torch.nn.functional.normalize(part.float(), dim=1) for part in parts], dim=1)
