"""Facility location compared with apricot and submodlib, and k-center compared with lightly-mundig.

The embeddings are MNIST digits as 256-dimensional unit vectors. Each case runs in its own process, to measure
peak memory. The baselines get FAL's kernel as a matrix, and their times include computing it. This benchmark
needs the `bench` extra. submodlib has no build after Python 3.12, and is skipped if it is not installed.
"""

import importlib.util
import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

import common
from fal_core.selection import facility_location, k_center
from fal_core.selection.coverage import Coverage

DIMENSIONS, FRAME_COUNT, LABELED_COUNT, BUDGET, BETA = 256, 20_000, 500, 600, 0.01
LARGE_FRAME_COUNT = 200_000


class Measurement(NamedTuple):
    seconds: float
    megabytes: float
    picks: list[int]


def load_embeddings(path: Path, count: int) -> np.ndarray:
    """Return `count` embeddings. Beyond MNIST's 60,000, digits are repeated with a one-pixel shift."""
    digits = np.load(path)["x_train"]
    shifts = [(0, 0), (0, 1), (1, 0), (0, -1)][: -(-count // len(digits))]
    pixels = np.concatenate([np.roll(digits, shift, (1, 2)) for shift in shifts])[:count].reshape(count, -1)
    centered = pixels / np.float32(255) - (pixels.mean(axis=0) / 255).astype(np.float32)
    reduced = centered @ np.linalg.eigh(centered.T @ centered)[1][:, -DIMENSIONS:]
    return reduced / np.linalg.norm(reduced, axis=1, keepdims=True)


def compute_similarities(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    matrix = rows @ (-2 * columns.T)
    matrix += (rows**2).sum(axis=1)[:, None]
    matrix += (columns**2).sum(axis=1)
    np.sqrt(np.maximum(matrix, 0, out=matrix), out=matrix)
    matrix *= BETA
    matrix += 1
    return np.reciprocal(matrix, out=matrix)


def select_with_fal(frames: np.ndarray, labeled: np.ndarray, budget: int) -> list[int]:
    return facility_location(frames, budget, labeled=labeled, beta=BETA).tolist()


def compute_gain_matrix(frames: np.ndarray, labeled: np.ndarray) -> np.ndarray:
    """Return the (candidates, frames) matrix on which plain facility location accounts for `labeled`."""
    matrix = compute_similarities(frames, frames)
    if len(labeled):
        matrix -= compute_similarities(labeled, frames).max(axis=0)
    return np.maximum(matrix, 0, out=matrix)


def select_with_apricot(frames: np.ndarray, labeled: np.ndarray, budget: int) -> list[int]:
    from apricot import FacilityLocationSelection

    selector = FacilityLocationSelection(budget, "precomputed", optimizer="lazy")
    return selector.fit(compute_gain_matrix(frames, labeled)).ranking.tolist()


def select_with_submodlib(frames: np.ndarray, labeled: np.ndarray, budget: int) -> list[int]:
    from submodlib import FacilityLocationFunction

    matrix = compute_gain_matrix(frames, labeled).T
    function = FacilityLocationFunction(len(frames), "dense", separate_rep=False, sijs=matrix)
    return [index for index, _ in function.maximize(budget, "LazyGreedy", show_progress=False)]


def select_k_center_with_fal(frames: np.ndarray, labeled: np.ndarray, budget: int) -> list[int]:
    return k_center(frames, budget, labeled=labeled).tolist()


def select_k_center_with_mundig(frames: np.ndarray, labeled: np.ndarray, budget: int) -> list[int]:
    from lightly_mundig import Selection

    selection, labeled_count = Selection(), len(labeled)
    selection.add_diversifying_strategy(np.vstack([labeled, frames]), 1.0)
    picks = selection.run_selection(
        list(range(labeled_count)), labeled_count + len(frames), labeled_count + budget
    )
    return [index - labeled_count for index in picks if index >= labeled_count]


def _measure_selection(
    select: Callable, frames: np.ndarray, labeled: np.ndarray, threads: int
) -> Measurement:
    def read_megabytes(field: str) -> float:
        lines = Path("/proc/self/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024

    select(frames[:200], labeled[:20], 5)  # warm up, to exclude imports and compilation
    threadpool_limits(threads)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak memory counter
    before, start = read_megabytes("VmRSS"), time.perf_counter()
    picks = select(frames, labeled, BUDGET)
    return Measurement(time.perf_counter() - start, read_megabytes("VmHWM") - before, picks)


def compute_gain(frames: np.ndarray, labeled: np.ndarray, picks: list[int]) -> float:
    coverage = Coverage.from_vectors(frames.astype(float), np.ones(len(frames)), labeled.astype(float), BETA)
    before = coverage.value
    coverage.cover_vectors(frames[picks].astype(float))
    return coverage.value - before


def main() -> None:
    parser = common.build_parser(__doc__)
    parser.add_argument(
        "--many",
        action="store_true",
        help=f"also run fal, without baselines, on {LARGE_FRAME_COUNT:,} frames",
    )
    args = parser.parse_args()
    mnist = args.assets / "data/mnist/mnist.npz"
    labeled, frames = np.split(load_embeddings(mnist, LABELED_COUNT + FRAME_COUNT), [LABELED_COUNT])

    def measure_in_subprocess(select: Callable, frames: np.ndarray, labeled: np.ndarray) -> Measurement:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
            return executor.submit(_measure_selection, select, frames, labeled, args.threads).result()

    cases = {"ours": (select_with_fal, frames, labeled), "apricot": (select_with_apricot, frames, labeled)}
    if importlib.util.find_spec("submodlib"):
        cases["submodlib"] = (select_with_submodlib, frames, labeled)
    cases |= {
        "our_k_center": (select_k_center_with_fal, frames, labeled),
        "mundig": (select_k_center_with_mundig, frames, labeled),
        "ours_unlabeled": (select_with_fal, frames, labeled[:0]),
        "apricot_unlabeled": (select_with_apricot, frames, labeled[:0]),
    }
    runs = {name: measure_in_subprocess(*case) for name, case in cases.items()}
    if args.many:
        large_labeled, large_frames = np.split(
            load_embeddings(mnist, LABELED_COUNT + LARGE_FRAME_COUNT), [LABELED_COUNT]
        )
        runs["ours_many"] = measure_in_subprocess(select_with_fal, large_frames, large_labeled)
    results = {
        "speedup": runs["apricot"].seconds / runs["ours"].seconds,
        "speedup_over_submodlib": runs["submodlib"].seconds / runs["ours"].seconds
        if "submodlib" in runs
        else None,
        "speedup_unlabeled": runs["apricot_unlabeled"].seconds / runs["ours_unlabeled"].seconds,
        "gain_over_apricot": compute_gain(frames, labeled, runs["ours"].picks)
        / compute_gain(frames, labeled, runs["apricot"].picks),
        "k_center_speedup": runs["mundig"].seconds / runs["our_k_center"].seconds,
        "k_center_same_picks": set(runs["mundig"].picks) == set(runs["our_k_center"].picks),
        **{
            f"{name}_{unit}": getattr(run, unit)
            for name, run in runs.items()
            for unit in ("seconds", "megabytes")
        },
        "threads": args.threads,
    }
    common.print_results(results, args.json)


if __name__ == "__main__":
    main()
