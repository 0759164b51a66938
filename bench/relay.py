"""The relay's gain as a fraction of the centralized gain, on MNIST reduced to 128 dimensions.

There are 20 robots in 5 Dirichlet environments, and each caches 500 frames. The centralized policy has access
to every frame, and respects the same per-robot quotas.
"""

import argparse
import hashlib
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fal_core.embeddings.quantization import DIMENSIONS, dequantize_vectors, quantize_vectors
from fal_core.fleet import signing
from fal_core.fleet.relay import CloudRelay, Member, RobotRelay
from fal_core.fleet.rounds import Round, plan_turns
from fal_core.fleet.sketch import FleetSketch, SketchEntry
from fal_core.selection.greedy import Quotas, select_lazy_greedy

ENVIRONMENT_COUNT, ROBOTS_PER_ENVIRONMENT, FRAMES_PER_ROBOT, DIRICHLET_ALPHA = 5, 4, 500, 1.3
VARIANTS = {"relay": (None, False), "relay, FAL's kernel": (0.01, False), "relay and pool": (None, True)}


class Case(NamedTuple):
    identical: bool
    picks_per_robot: int
    labeled_count: int

    def __str__(self) -> str:
        frames = "identical" if self.identical else "distinct"
        return f"{frames}; {self.picks_per_robot}; {self.labeled_count}"


CASES = [Case(True, 3, 16), Case(False, 3, 16), Case(True, 20, 500), Case(False, 20, 500)]


def load_reduced_mnist(path: Path) -> tuple[np.ndarray, np.ndarray]:
    data = np.load(path)
    pixels = data["x_train"].reshape(len(data["x_train"]), -1).astype(np.float32)
    pixels -= pixels.mean(axis=0)
    return pixels @ np.linalg.eigh(pixels.T @ pixels)[1][:, -DIMENSIONS:], data["y_train"]


def partition_frames(
    embeddings: np.ndarray, digits: np.ndarray, case: Case, seed: int
) -> tuple[dict, list[bytes]]:
    rng = np.random.default_rng(seed)
    order = rng.permutation(len(digits))
    labeled, remaining = order[: case.labeled_count], order[case.labeled_count :]
    caches = {}
    for environment in range(ENVIRONMENT_COUNT):
        probabilities = rng.dirichlet([DIRICHLET_ALPHA] * 10)[digits[remaining]]
        shape = (1 if case.identical else ROBOTS_PER_ENVIRONMENT, FRAMES_PER_ROBOT)
        sampled_rows = rng.choice(remaining, shape, replace=False, p=probabilities / probabilities.sum())
        remaining = np.setdiff1d(remaining, sampled_rows)
        for robot in range(ROBOTS_PER_ENVIRONMENT):
            rows = sampled_rows[robot % len(sampled_rows)]
            caches[f"e{environment}r{robot}"] = [
                SketchEntry(str(row), quantize_vectors(embeddings[row])) for row in rows
            ]
    return caches, [quantize_vectors(embeddings[row]) for row in labeled]


def run_relay(caches: dict, sketch: FleetSketch, quota: int) -> list[bytes]:
    """Run one relay with `quota` offers per robot, and return the quantized vectors of the offers."""
    sketch_bytes, key = sketch.to_bytes(), signing.generate_signing_key()
    public_key = signing.derive_public_key(key)
    order, quotas = plan_turns(dict.fromkeys(caches, FRAMES_PER_ROBOT), quota * len(caches), 1)
    round_ = signing.sign_message(
        Round(1, 1, "pca", order, quotas, 600.0, hashlib.sha256(sketch_bytes).hexdigest()), key
    )
    members = {name: Member(public_key, cache, on_graph=True) for name, cache in caches.items()}
    cloud = CloudRelay(round_, sketch, members, key, time.monotonic)
    for name in order:
        robot = RobotRelay(name, key, public_key)
        for message in (round_, *cloud.actions):
            robot.handle_message(message)
        robot.load_sketch(sketch_bytes)
        cloud.receive_action(robot.take_turn(lambda _, name=name: caches[name]))
    vectors = {entry.id: entry.vectors for cache in caches.values() for entry in cache}
    return [vectors[frame] for action in cloud.actions for frame in action.frames]


def compute_gain(
    sketch: FleetSketch, candidates: list[bytes], budget: int, quotas: Quotas | None = None
) -> float:
    selected = select_lazy_greedy(
        sketch.build_coverage(), dequantize_vectors(b"".join(candidates)), budget, quotas=quotas
    )
    return sum(pick.gain for pick in selected)


def compute_gain_ratio(
    caches: dict, labeled: list[bytes], picks_per_robot: int, beta: float | None, use_pool_stage: bool
) -> float:
    """Return the relay's gain divided by the centralized gain.

    With `use_pool_stage`, the pool stage selects from twice as many offers, and centralized has no quotas.
    """
    entries = [entry for cache in caches.values() for entry in cache]
    sketch = FleetSketch.from_entries(entries, labeled, beta)
    budget = picks_per_robot * len(caches)
    robot_names = [name for name in caches for _ in range(FRAMES_PER_ROBOT)]
    quotas = None if use_pool_stage else Quotas(robot_names, dict.fromkeys(caches, picks_per_robot))
    centralized_gain = compute_gain(sketch, [entry.vectors for entry in entries], budget, quotas)
    offers = run_relay(caches, sketch, 2 * picks_per_robot if use_pool_stage else picks_per_robot)
    return compute_gain(sketch, offers, budget) / centralized_gain


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mnist", type=Path, help="an .npz with x_train and y_train")
    parser.add_argument("--seeds", type=int, default=10)
    args = parser.parse_args()
    embeddings, digits = load_reduced_mnist(args.mnist)
    for case in CASES:
        fleets = [partition_frames(embeddings, digits, case, seed) for seed in range(args.seeds)]
        for name, (beta, use_pool_stage) in VARIANTS.items():
            ratios = [
                compute_gain_ratio(*fleet, case.picks_per_robot, beta, use_pool_stage) for fleet in fleets
            ]
            print(f"{case!s:20} {name:22} mean {np.mean(ratios):.3f}  min {min(ratios):.3f}")


if __name__ == "__main__":
    main()
