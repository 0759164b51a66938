"""Evaluates a trained or imported model, passes it through the gate, and registers it."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal, TypeVar

from fal_cloud.fleet import Fleet
from fal_cloud.frames import deletion
from fal_cloud.models import descriptions, gate, graphs, registry
from fal_cloud.store.schema import JobRow, ModelRow, Verdict
from fal_core.annotations.metrics import MetricResult
from fal_core.task import Example
from fal_models.model import Model

# "requested" releases a model unless it failed the gate, and "automatic" only if there is evidence for it.
Promotion = Literal["manual", "automatic", "requested"]
ResultT = TypeVar("ResultT")


def register_candidate(
    fleet: Fleet,
    candidate: Model,
    validation_set: Sequence[Example],
    promotion: Promotion,
    job_id: int | None = None,
    **columns: Any,
) -> ModelRow:
    """Calibrate `candidate`, score it beside the deployed model, store it, and return its row.

    `columns` are values of that row, and must include `labels`. The job `job_id`, if any, is completed in
    the same transaction. Raises `FileNotFoundError` if a validation frame is deleted meanwhile.
    """
    candidate = graphs.calibrate_model(fleet, candidate)
    graphs.GraphUpdater(fleet).update_released_models()  # so that both sides are scored as robots run them
    scores = candidate.evaluate(validation_set)
    row = fleet.save_model(candidate, **columns)
    _set_scores(row, scores)
    known_names, _ = descriptions.split_classes(candidate.classes, descriptions.get_known_classes(fleet, row))

    while True:  # repeats if another model is deployed while the baseline is being evaluated
        with fleet.store.read() as session:
            baseline_row = registry.get_deployed_model(session)
        baseline = fleet.load_with_classes(baseline_row, candidate.classes)
        baseline_scores = baseline.evaluate(validation_set)
        result = dataclasses.asdict(
            gate.compare_models(scores, baseline_scores, fleet.config.gate, known_names)
        )
        row.verdict, row.reason = result.pop("verdict"), result.pop("reason")
        row.comparison = result | {"against": baseline_row.id, "frames": scores.frames}
        with fleet.store.write() as session:
            if registry.get_deployed_model(session).id != baseline_row.id:
                continue
            _set_scores(session.get_one(ModelRow, baseline_row.id), baseline_scores)
            session.add(row)
            session.flush()
            if _should_promote(row.verdict, baseline, promotion):
                registry.promote_model(session, row.id)
            registry.record_deployed_model(session)
            if job_id is not None:
                job = session.get_one(JobRow, job_id)
                job.state, job.model = "done", row.id
        return row


def retry_after_frame_deletion(fleet: Fleet, function: Callable[[], ResultT]) -> ResultT:
    """Return `function()`, which is called again whenever it fails on a frame that has been deleted."""
    while True:
        try:
            return function()
        except FileNotFoundError as error:
            with fleet.store.read() as session:
                if not deletion.is_deleted(session, Path(error.filename or "").stem):
                    raise


def _should_promote(verdict: Verdict, baseline: Model, promotion: Promotion) -> bool:
    if verdict == "failed" or promotion == "manual":
        return False
    # A baseline that is trained on none of the classes cannot regress, so replacing it needs no evidence.
    return promotion == "requested" or verdict == "passed" or not baseline.knows_classes


def _set_scores(row: ModelRow, scores: MetricResult) -> None:
    if scores.by_class:
        row.scores = {name: getattr(scores, name) for name in ("overall", "by_class", "support", "frames")}
