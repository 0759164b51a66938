"""Releases: promotion, canaries and rollback. The latest release defines the deployed model."""

import time
from collections.abc import Collection

from fal_cloud.errors import NotFoundError
from fal_cloud.store import Session
from fal_cloud.store.queries import models as model_queries
from fal_cloud.store.queries import robots as robot_queries
from fal_cloud.store.queries import rounds as round_queries
from fal_cloud.store.queries.models import get_deployed_model, get_latest_release
from fal_cloud.store.schema import ModelRow, ReleaseRow
from fal_core.errors import InputError
from fal_core.fleet.protocol import Release
from fal_core.fleet.signing import sign_message


def get_model(session: Session, model_id: int) -> ModelRow:
    """Return the model `model_id`, or raise `NotFoundError`."""
    if not 0 < model_id < 1 << 31 or (model := session.get(ModelRow, model_id)) is None:
        raise NotFoundError(f"there is no model {model_id}")
    return model


def get_released_model(session: Session, model_id: int) -> ModelRow:
    """Return the model `model_id`, or raise `NotFoundError` if no release has included it."""
    if not model_queries.is_released(session, model_id):
        raise NotFoundError(f"model {model_id} has not been released")
    return session.get_one(ModelRow, model_id)


def find_distinct_canary(session: Session) -> ModelRow | None:
    """Return the canary, if there is one whose embedder version differs from the deployed model's."""
    release = get_latest_release(session)
    canary = session.get_one(ModelRow, release.canary) if release.canary else None
    return canary if canary and canary.embedder != get_deployed_model(session).embedder else None


def create_signed_release(session: Session, robot: str, key: str) -> Release:
    """Return the latest release as it applies to `robot`, signed with the cloud's `key`."""
    release = get_latest_release(session)
    model_id = release.get_model_for(robot)
    digest, size = model_queries.get_file_metadata(session, model_id)
    return sign_message(Release(release.counter, model_id, digest, size), key)


def promote_model(session: Session, model_id: int, force: bool = False) -> None:
    """Release a model to all robots, which ends any canary. One that failed the gate needs `force`."""
    _check_gate(get_model(session, model_id), force)
    release = get_latest_release(session)
    if model_id != release.model or release.canary:
        session.add(ReleaseRow(model=model_id, created_at=time.time()))
        record_deployed_model(session)


def start_canary(session: Session, model_id: int, names: Collection[str], force: bool = False) -> None:
    """Release a model to the robots in `names`. Those of an earlier canary return to the deployed model."""
    model, deployed_id = get_model(session, model_id), get_latest_release(session).model
    if model_id == deployed_id:
        raise InputError(f"model {model_id} is already deployed on all robots")
    _check_gate(model, force)
    if not names:
        raise InputError("name at least one robot for the canary")
    if unknown := sorted(set(names) - robot_queries.get_active_names(session)):
        raise NotFoundError(f"the fleet has no robot named {unknown[0]}")
    session.add(
        ReleaseRow(
            model=deployed_id, canary=model_id, canary_robots=sorted(set(names)), created_at=time.time()
        )
    )


def reissue_release(session: Session) -> None:
    """Issue the latest release again, with its canary, under a higher counter."""
    release = get_latest_release(session)
    columns = {name: getattr(release, name) for name in ("model", "canary", "canary_robots")}
    session.add(ReleaseRow(created_at=time.time(), **columns))


def find_previous_model_id(session: Session) -> int | None:
    """Return the model that the deployed one replaced, skipping those that were rolled back."""
    history: dict[int, None] = {}  # an ordered set
    for model_id in model_queries.list_released_origin_ids(session):
        while model_id in history:
            history.popitem()
        history[model_id] = None
    return list(history)[-2] if len(history) > 1 else None


def rollback_release(session: Session) -> None:
    """End the canary if there is one, and otherwise release the previous model."""
    release = get_latest_release(session)
    if (target_id := release.model if release.canary else find_previous_model_id(session)) is None:
        raise InputError(f"model {release.model} is the fleet's first, so there is none to roll back to")
    promote_model(session, target_id, force=True)


def get_overall_score(model: ModelRow) -> float | None:
    """Return the model's score on the validation set, or None if it has not been evaluated."""
    return model.scores["overall"] if model.scores else None


def record_deployed_model(session: Session) -> None:
    """Store the deployed model and its score in the latest round, as that round's outcome."""
    if round_ := round_queries.find_latest_round(session):
        model = get_deployed_model(session)
        round_.model, round_.score = model.id, get_overall_score(model)


def _check_gate(model: ModelRow, force: bool) -> None:
    if model.verdict == "failed" and not force:
        raise InputError(f"model {model.id} failed the gate: {model.reason}. Force it to release it anyway")
