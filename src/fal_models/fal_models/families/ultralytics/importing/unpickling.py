"""Unpickles a `torch.save` archive as data: no class or function that the file names is imported or called.

`torch.load(weights_only=True)` cannot do this. It calls the constructors of allowed classes, which in
ultralytics evaluate strings and download files, and it fails on any other class, even in an unused entry.
"""

import codecs
import pickle
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch


class PickledObject:
    """An inert record of an object: the qualified name of its class, its arguments and its attributes."""

    class_path = ""
    arguments: tuple[Any, ...] = ()
    state: dict[str, Any]

    def __new__(cls, *arguments: Any, **_: Any) -> "PickledObject":
        record = super().__new__(cls)
        record.arguments, record.state = arguments, {}
        return record

    def __setstate__(self, state: Any) -> None:
        self.state = state if isinstance(state, dict) else {}

    def __call__(self, *arguments: Any) -> "PickledObject":
        return PickledObject(*arguments)

    def __setitem__(self, key: Any, value: Any) -> None:
        """Record an item of a dict subclass."""
        self.state[key] = value

    def extend(self, items: Any) -> None:
        """Record the items of a list subclass."""
        self.arguments += tuple(items)

    @property
    def class_name(self) -> str:
        return self.class_path.rpartition(".")[2]


def read_archive(path: Path) -> Any:
    """Return the contents of the zip archive `path`, with a `PickledObject` for all but tensors and builtins.

    `path` must not be a TorchScript archive, which `torch.load` passes to `torch.jit.load`.
    """
    pickle_module = SimpleNamespace(__name__=__name__, Unpickler=_DataUnpickler)
    with path.open("rb") as file:
        return torch.load(file, "cpu", pickle_module, weights_only=False)


def _create_record_class(class_path: str) -> type[PickledObject]:
    return type("PickledObject", (PickledObject,), {"class_path": class_path})


def _rebuild_numpy_scalar(dtype: PickledObject, data: Any) -> Any:
    return np.frombuffer(data, dtype.arguments[0])[0].item() if data else ""


_CONSTRUCTORS: dict[str, Callable[..., Any]] = {
    "__builtin__.set": set,
    "builtins.set": set,
    "collections.OrderedDict": OrderedDict,
    "_codecs.encode": lambda text, _: codecs.encode(text, "latin1"),  # how protocol 2 stores bytes
    "dill._dill._load_type": lambda name: set if name == "set" else _create_record_class(name),
    "numpy.core.multiarray.scalar": _rebuild_numpy_scalar,
    "numpy._core.multiarray.scalar": _rebuild_numpy_scalar,
    "torch._tensor._rebuild_from_type_v2": lambda rebuild, _, arguments, __: rebuild(*arguments),
    "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
    "torch._utils._rebuild_parameter_with_state": lambda tensor, *_: tensor,
    "torch._utils._rebuild_tensor_v2": lambda *arguments: torch._utils._rebuild_tensor(*arguments[:4]),
}


class _DataUnpickler(pickle.Unpickler):
    def find_class(self, module_name: str, name: str) -> Any:
        class_path = f"{module_name}.{name}"
        if constructor := _CONSTRUCTORS.get(class_path):
            # A new function each time, because a pickle can set attributes on the result.
            return lambda *arguments: constructor(*arguments)
        return _create_record_class(class_path)
