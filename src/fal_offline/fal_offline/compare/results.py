"""Summarizes finished runs for `results.json`: mean curves, label savings, objective values and traffic."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fal_core.annotations.labels import LABEL_TYPES
from fal_core.config.schema import GateConfig
from fal_core.embeddings.quantization import DIMENSIONS, dequantize_vectors
from fal_core.selection.coverage import Coverage
from fal_core.strategies import Strategy
from fal_offline.compare import partitioning
from fal_offline.compare.context import ExperimentContext
from fal_offline.compare.experiment import RANDOM
from fal_offline.compare.journal import Journal, RunState, Traffic

GROUND_SET_SIZE = 5000
BETA = 0.01

Report = dict[str, Any]


class ReferenceEmbeddings:
    """Embeddings of one seed's frames that all policies are measured in, since their own differ."""

    def __init__(self, journal: Journal) -> None:
        with np.load(journal.vectors_path) as saved:
            self.frames, self._vectors = saved["frames"], saved["vectors"][:, :DIMENSIONS]

    def get_vectors(self, frames: Sequence[int]) -> np.ndarray:
        """Return unit vectors of shape (len(frames), DIMENSIONS)."""
        return dequantize_vectors(self._vectors[np.searchsorted(self.frames, frames)].tobytes())

    def sample_frames(self, count: int) -> list[int]:
        """Return a fixed random sample of up to `count` frame numbers."""
        return np.random.default_rng(0).permutation(self.frames)[:count].tolist()

    def compute_gains(self, run: RunState) -> list[float]:
        """Return FAL's objective at each point of `run`, minus its value at the start."""
        ground_set = self.get_vectors(self.sample_frames(GROUND_SET_SIZE))
        coverage, values = (
            Coverage.from_vectors(ground_set, np.ones(len(ground_set)), ground_set[:0], BETA),
            [],
        )
        for point in run.points:
            coverage.cover_vectors(self.get_vectors(point.picks))
            values.append(coverage.value)
        return [value - values[0] for value in values]


def summarize_runs(context: ExperimentContext, data: str, output_directory: Path) -> Report:
    """Return the content of `results.json` from the finished runs in `output_directory`."""
    experiment, corpus = context.experiment, context.corpus
    seeds, policies = range(experiment.seeds), experiment.resolve_policies()
    references = [ReferenceEmbeddings(Journal(output_directory, RANDOM, seed)) for seed in seeds]
    reports: dict[str, Report] = {}
    for name, policy in policies.items():
        runs = [Journal(output_directory, name, seed).read(policy) for seed in seeds]
        curve = _average_curves(runs, references)
        reports[name] = _build_policy_report(
            curve, runs, experiment.rounds, reports[RANDOM] if reports else None
        )
        reports[name]["strategy"] = dataclasses.asdict(policy) if isinstance(policy, Strategy) else None
    return {
        "data": data,
        "task": corpus.task,
        "measure": LABEL_TYPES[corpus.kind].metric_name,
        "classes": corpus.classes,
        "train_frames": len(corpus.train),
        "test_frames": len(corpus.test),
        "test_split": corpus.test_split,
        "dealt_by": partitioning.choose_method(corpus, experiment.dealing),
        "robots": len(context.get_partition(0).rounds[0]),
        "seeds": experiment.seeds,
        "experiment": experiment.model_dump(mode="json", exclude={"policies", "needs"}),
        "policies": reports,
    }


def _average_curves(runs: list[RunState], references: list[ReferenceEmbeddings]) -> list[Report]:
    """Average over seeds. The random baseline's extra points end where any seed ran out of frames."""
    gains = zip(
        *(reference.compute_gains(run) for reference, run in zip(references, runs, strict=True)), strict=False
    )
    return [
        {
            "labels": float(np.mean([point.labels for point in points])),
            "spent": float(np.mean([add_held_out_labels(point.labels) for point in points])),
            "boxes": float(np.mean([point.boxes for point in points])),
            **_estimate_mean("score", [point.score for point in points]),
            "scores": [point.score for point in points],
            **_estimate_mean("objective", objectives),
            **{
                name: float(np.mean([getattr(point.traffic, name) for point in points]))
                for name in Traffic.model_fields
            },
        }
        for points, objectives in zip(zip(*(run.points for run in runs), strict=False), gains, strict=True)
    ]


def add_held_out_labels(label_count: int) -> float:
    """Return `label_count` plus the labels that the gate of a fleet with no validation set holds out."""
    gate = GateConfig()
    return label_count + min(gate.sample_frames, label_count * gate.sample_share / (1 - gate.sample_share))


def _estimate_mean(name: str, values: Sequence[float]) -> Report:
    error = float(np.std(values, ddof=1) / len(values) ** 0.5) if len(values) > 1 else None
    return {name: float(np.mean(values)), f"{name}_error": error}


def _build_policy_report(
    curve: list[Report], runs: list[RunState], rounds: int, random_report: Report | None
) -> Report:
    round_points, last = curve[: rounds + 1], curve[rounds]
    report = {
        name: last[name]
        for name in ("labels", "spent", "boxes", "score", "score_error", "objective", "objective_error")
    }
    report |= {name: sum(point[name] for point in round_points) for name in Traffic.model_fields}
    for cost_key, name in (("labels", "label_saving"), ("spent", "net_saving"), ("boxes", "box_saving")):
        if not last[cost_key]:
            saving, is_bound = None, False
        elif random_report is None:
            saving, is_bound = 1.0, False
        else:
            random_cost, is_bound = interpolate_cost(
                last["score"], [*random_report["curve"], *random_report["further"]], cost_key
            )
            saving = random_cost / last[cost_key]
        report |= {name: saving, f"{name}_is_lower_bound": is_bound}
    # Paired by seed, since both policies share a seed's streams and initial labels.
    baseline = (random_report or {"curve": round_points})["curve"][rounds]["scores"]
    report |= _estimate_mean("over_random", np.subtract(last["scores"], baseline).tolist())
    picks = [[point.picks for point in run.points[: rounds + 1]] for run in runs]
    return report | {"curve": round_points, "further": curve[rounds + 1 :], "picks": picks}


def interpolate_cost(score: float, curve: list[Report], cost_key: str) -> tuple[float, bool]:
    """Return the value of `cost_key` where `curve` first reaches `score`, and if it is a lower bound.

    It is a lower bound, the cost of the last point, if the curve never reaches `score`.
    """
    for before, after in zip([curve[0], *curve], curve, strict=False):
        if after["score"] >= score:
            rise = after["score"] - before["score"]
            fraction = (score - before["score"]) / rise if rise else 0
            return before[cost_key] + (after[cost_key] - before[cost_key]) * fraction, False
    return curve[-1][cost_key], True
