"""A fleet's status as JSON-serializable reports, read from the store."""

import time
from collections import Counter
from typing import Any

from fal_cloud.coordination import robots
from fal_cloud.fleet import Fleet
from fal_cloud.models import descriptions, registry
from fal_cloud.store import Session
from fal_cloud.store.queries import classes as class_queries
from fal_cloud.store.queries import models as model_queries
from fal_cloud.store.queries import requests as request_queries
from fal_cloud.store.queries import robots as robot_queries
from fal_cloud.store.queries import rounds as round_queries
from fal_cloud.store.queries import status as status_queries
from fal_cloud.store.schema import JobRow, ModelRow
from fal_cloud.training import jobs
from fal_core.annotations.labels import LABEL_TYPES

Report = dict[str, Any]

ROUND_FIELDS = ("id", "closed", "offered", "robot_turns", "cloud_turns", "evaluations", "model", "score")
MODEL_FIELDS = (
    *("id", "created_at", "labels", "verdict", "reason"),
    *("architecture", "image_size", "provenance", "notes"),
)
ROBOT_FIELDS = (
    *("on_graph", "holding", "frames_seen", "poor_frames", "stale", "last_contact", "problem"),
    *("cache_bytes", "uplink_bytes"),
)


def get_fleet_status(fleet: Fleet) -> Report:
    """Return the summary together with every robot, round and model, as `fal status --json` prints it."""
    descriptions.fill_missing_architectures(fleet)
    with fleet.store.read() as session:
        current_names = _get_current_names(session)
        return get_summary(fleet, session) | {
            "robots": list_robot_reports(session),
            "rounds": list_round_reports(session),
            "models": [_describe_model(model, current_names) for model in model_queries.list_models(session)],
        }


def get_summary(fleet: Fleet, session: Session) -> Report:
    """Return the part of the status whose size does not grow with the fleet's history."""
    job, release = jobs.find_current_job(session), registry.get_latest_release(session)
    state_counts = status_queries.count_frames_by_state(session)
    imported_validation_count = status_queries.count_imported_validation_frames(session)
    frames_read, offered_count = status_queries.sum_round_counts(session)
    deployed = registry.get_deployed_model(session)
    return {
        "model": release.model,
        "score": registry.get_overall_score(deployed),
        "architecture": deployed.architecture,
        "image_size": deployed.image_size,
        "canary": release.canary and {"model": release.canary, "robots": release.canary_robots},
        "previous_model": registry.find_previous_model_id(session),
        "newest_model": model_queries.get_latest_model_id(session),
        "task": fleet.task,
        "measure": LABEL_TYPES[fleet.label_kind].metric_name,
        "classes": class_queries.list_class_names(session),
        "last_round": round_queries.get_latest_round_id(session),
        "seen": status_queries.sum_frames_seen(session) + frames_read,
        "offered": offered_count,
        "requested": request_queries.count_pending_requests(session),
        "uploaded": state_counts.total() - status_queries.count_frames_without_round(session),
        "queued": state_counts["queued"],
        "skipped": state_counts["skipped"],
        "labeled": state_counts["labeled"] - imported_validation_count,
        "validation": imported_validation_count,
        "training": job and _describe_job(job),
    }


def list_model_summaries(session: Session) -> list[Report]:
    """Return the `id`, `labels`, `verdict` and `score` of every model, without loading per-class scores."""
    return status_queries.list_model_summaries(session)


def get_model_report(session: Session, model_id: int) -> Report:
    """Return a model's scores and gate result, under the current class names."""
    return _describe_model(registry.get_model(session, model_id), _get_current_names(session))


def list_robot_reports(session: Session) -> list[Report]:
    """Return a report for every robot, revoked ones included, in order of name."""
    cached_counts = status_queries.count_cached_frames_by_robot(session)
    request_counts = status_queries.count_requests_by_robot(session)
    release, now = registry.get_latest_release(session), time.time()
    return [
        {
            "name": robot.name,
            "model": robot.model or None,
            "released": release.get_model_for(robot.name),
            "present": robots.is_present(robot, now),
            "revoked": robot.token_digest is None,
            "frame_rate": robot.frame_rate if robots.is_present(robot, now) else 0.0,
            "cached": cached_counts[robot.name],
            "requested": request_counts[robot.name],
        }
        | _get_fields(robot, *ROBOT_FIELDS)
        for robot in robot_queries.list_robots(session, sort_by_name=True)
    ]


def list_round_reports(session: Session, last: int | None = None) -> list[Report]:
    """Return reports for the `last` most recent rounds, or for all, oldest first. `labeled` is cumulative."""
    if not (rounds := status_queries.list_latest_rounds(session, ROUND_FIELDS, last)):
        return []
    newest_id, oldest_id = rounds[0][0], rounds[-1][0]
    labeled_counts = status_queries.count_unselected_labels_by_round(session, oldest_id)
    uploaded_counts, frame_bytes, uplink_bytes = Counter[int](), Counter[int](), Counter[int]()
    for group in status_queries.list_frame_groups(session, oldest_id):
        uploaded_counts[group.round_id] += group.frame_count
        frame_bytes[group.round_id] += group.total_bytes
        labeled_counts[group.round_id] += group.frame_count if group.state == "labeled" else 0
    for round_id, size in status_queries.get_uplink_bytes_by_round(session).items():
        # Bytes sent before the first round, or for one that has not opened, count toward the newest.
        uplink_bytes[min(round_id, newest_id) or newest_id] += size

    reports: list[Report] = []
    labeled_total = status_queries.count_labeled_frames(session)
    labeled_total -= status_queries.count_imported_validation_frames(session)
    for *values, frames_read, frames_seen in rounds:
        round_id = values[0]
        reports.append(
            dict(zip(ROUND_FIELDS, values, strict=True))
            | {
                "seen": max(0, frames_seen) + frames_read,
                "uploaded": uploaded_counts[round_id],
                "labeled": labeled_total,
                "uplink_bytes": uplink_bytes[round_id],
                "frame_bytes": frame_bytes[round_id],
            }
        )
        labeled_total -= labeled_counts[round_id]
    return reports[::-1]


def _get_current_names(session: Session) -> dict[str, str]:
    """Map every current and former class name to the current one."""
    names = class_queries.list_class_names(session)
    return {name: names[index] for name, index in class_queries.get_class_ids_by_name(session).items()}


def _describe_job(job: JobRow) -> Report:
    remaining_seconds = job.remaining_seconds if job.state == "running" else None
    return _get_fields(job, "id", "state", "step", "steps", "model", "error") | {
        "remaining_seconds": remaining_seconds and round(remaining_seconds, 1)
    }


def _describe_model(model: ModelRow, current_names: dict[str, str]) -> Report:
    def rename_classes(by_class: dict[str, Any]) -> dict[str, Any]:
        return {current_names[name]: value for name, value in by_class.items()}

    scores, comparison = model.scores, model.comparison
    if comparison:
        comparison = comparison | {
            "by_class": rename_classes(comparison["by_class"]),
            "unchecked": [current_names[name] for name in comparison.get("unchecked", [])],
        }
    return _get_fields(model, *MODEL_FIELDS) | {
        "score": registry.get_overall_score(model),
        "class_scores": scores and rename_classes(scores["by_class"]),
        "class_support": scores and rename_classes(scores["support"]),
        "gate": comparison,
    }


def _get_fields(row: object, *names: str) -> Report:
    return {name: getattr(row, name) for name in names}
