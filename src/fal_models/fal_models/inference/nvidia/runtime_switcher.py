"""Switches each frame shape to a faster runtime, after verifying its outputs against torch."""

import contextlib
import functools
import logging
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

InferenceFunction = Callable[[np.ndarray], Mapping[str, np.ndarray]]
NamedFunction = tuple[str, InferenceFunction]
# Polled once per frame. It yields a name and a function, or None while the next candidate is not ready.
RuntimeCandidates = Iterator[NamedFunction | None]

MAX_CACHED_SHAPES = 8
RELATIVE_TOLERANCE = 0.03  # of an output's largest magnitude; fp16 rounding stays under a third of this

log = logging.getLogger(__name__)
_lock = threading.Lock()  # shared by all models, since CUDA graph capture needs exclusive use of the GPU


@dataclass
class _RuntimeState:
    name: str
    run: InferenceFunction
    candidates: RuntimeCandidates


class RuntimeSwitcher:
    """A `Runtime` that starts on `baseline`, and adopts each verified item of `create_candidates(shape)`."""

    def __init__(
        self, baseline: NamedFunction, create_candidates: Callable[[tuple[int, ...]], RuntimeCandidates]
    ) -> None:
        self.name, self._baseline = baseline  # `name` follows the function that processed the latest frame
        self._get_state = functools.lru_cache(MAX_CACHED_SHAPES)(
            lambda shape: _RuntimeState(*baseline, create_candidates(shape))
        )

    @contextlib.contextmanager
    def __call__(self, pixels: np.ndarray) -> Iterator[Mapping[str, np.ndarray]]:
        with _lock:
            state = self._get_state(pixels.shape)
            try:
                self._try_next_candidate(state, pixels)
            except Exception as error:  # a driver or compiler failure must not stop perception
                log.warning("A faster runtime failed; keeping the current runtime: %s", error)
            self.name = state.name
            yield state.run(pixels)

    def _try_next_candidate(self, state: _RuntimeState, pixels: np.ndarray) -> None:
        if (candidate := next(state.candidates, None)) is None:
            return
        name, run = candidate
        outputs = run(pixels)
        for output_name, expected in self._baseline(pixels).items():
            error, limit = (
                np.abs(outputs[output_name] - expected).max(),
                RELATIVE_TOLERANCE * np.abs(expected).max(),
            )
            if not error <= limit:  # also rejects NaN
                raise ArithmeticError(f"{name} differs from torch by {error:.3g}; the limit is {limit:.3g}")
        state.name, state.run = candidate
        log.info("Frames of %dx%d now run on %s.", pixels.shape[2], pixels.shape[1], name)
