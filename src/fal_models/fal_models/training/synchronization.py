"""Detects the tensor operations that a CUDA graph cannot capture, because they wait for the device."""

from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

DATA_DEPENDENT_TAGS = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}


class SynchronizationGuard(TorchDispatchMode):
    """Raises `RuntimeError` for such an operation on `device`, in this thread and its backward passes.

    It also works for the CPU, where it shows whether the same code could be captured on a GPU.
    """

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self._device = device

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        aten, result = torch.ops.aten, function(*args, **(kwargs or {}))
        if function is aten.index.Tensor:
            synchronizes = any(index is not None and index.dtype == torch.bool for index in args[1])
        elif function is aten.lift_fresh.default:  # a tensor from Python data
            synchronizes = result.device == self._device
        elif function in (aten._to_copy.default, aten.copy_.default):
            synchronizes = any(
                isinstance(source, Tensor) and source.device != result.device for source in args
            )
        else:
            synchronizes = not DATA_DEPENDENT_TAGS.isdisjoint(function.tags)
        if synchronizes:
            raise RuntimeError(f"the training step synchronizes with the host in {function}")
        return result
