"""Runs an ONNX graph on the CPU with OpenVINO."""

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

# OpenVINO imports its model converter if it can, and the converter sends telemetry to a remote host.
sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]

import openvino  # noqa: E402

# OpenVINO builds its dtype tables on first use, and releases the GIL while it holds their C++ guard. A second
# thread would then wait for the guard with the GIL, which stops the process. So they are built at import.
openvino.Tensor(np.zeros(1, np.float32)).element_type.to_dtype()

Precision = Literal["bf16", "int8", "f32"]

# A model that is compiled for one frame shape is faster, but costs time and memory for each shape.
MAX_STATIC_SHAPES = 4
MAX_CACHED_SESSIONS = 16


@dataclass
class _Session:
    lock: threading.Lock = field(default_factory=threading.Lock)
    request: Any = None


class OpenVinoRuntime:
    """A `Runtime` that compiles `onnx` for each of the first frame shapes, and once for all later shapes.

    `precision` is "int8" for a quantized graph, whose other layers then run in f32. Such a graph is compiled
    for every shape, because with a dynamic one it crashes on CPUs with AMX (OpenVINO issue 37577).
    """

    def __init__(self, onnx: bytes, precision: Precision) -> None:
        self.name = f"OpenVINO in {precision}"
        self._model = _get_core().read_model(onnx)
        self._output_names = [output.any_name for output in self._model.outputs]
        self._options = {
            "INFERENCE_NUM_THREADS": int(os.environ.get("OMP_NUM_THREADS", "").partition(",")[0] or 0),
            "ENABLE_CPU_PINNING": False,
            "INFERENCE_PRECISION_HINT": "f32" if precision == "int8" else precision,
        }
        self._is_quantized = precision == "int8"
        self._first_shapes: set[tuple[int, ...]] = set()
        self._get_session = functools.lru_cache(MAX_CACHED_SESSIONS)(lambda _shape: _Session())

    @contextlib.contextmanager
    def __call__(self, pixels: np.ndarray) -> Iterator[Mapping[str, np.ndarray]]:
        if len(self._first_shapes) < MAX_STATIC_SHAPES:
            self._first_shapes.add(pixels.shape)
        is_static = self._is_quantized or pixels.shape in self._first_shapes
        session = self._get_session(pixels.shape if is_static else None)
        with session.lock:
            if session.request is None:
                model = self._model.clone()
                if is_static:
                    model.reshape(list(pixels.shape))
                session.request = (
                    _get_core().compile_model(model, "CPU", self._options).create_infer_request()
                )
            outputs = session.request.infer([pixels], share_inputs=True, share_outputs=True)
            yield dict(zip(self._output_names, outputs.values(), strict=True))


def select_float_precision() -> Precision:
    """Return "bf16" if this CPU computes in it natively, and otherwise "f32"."""
    return "bf16" if "BF16" in _get_core().get_property("CPU", "OPTIMIZATION_CAPABILITIES") else "f32"


@functools.cache
def _get_core() -> Any:
    return openvino.Core()
