"""Queries about models and releases."""

from collections.abc import Sequence

from sqlalchemy import bindparam, func, select, update
from sqlalchemy.orm import Session

from fal_cloud.store.schema import ModelRow, ReleaseRow

_LATEST_RELEASE = select(ReleaseRow).order_by(ReleaseRow.counter.desc()).limit(1)
_DEPLOYED_MODEL = select(ModelRow).filter_by(
    id=_LATEST_RELEASE.with_only_columns(ReleaseRow.model).scalar_subquery()
)
_MODEL_FILE = select(ModelRow.digest, ModelRow.size).filter_by(id=bindparam("id"))


def get_latest_release(session: Session) -> ReleaseRow:
    """Return the release with the highest counter. A fleet always has one."""
    return session.scalars(_LATEST_RELEASE).one()


def get_deployed_model(session: Session) -> ModelRow:
    """Return the model of the latest release, which every robot outside the canary runs."""
    return session.scalars(_DEPLOYED_MODEL).one()


def get_latest_model_id(session: Session) -> int | None:
    """Return the highest model id, whether or not that model is released."""
    return session.scalar(select(func.max(ModelRow.id)))


def get_file_metadata(session: Session, model_id: int) -> tuple[str, int]:
    """Return the SHA-256 digest of the model's file, and its size in bytes."""
    digest, size = session.connection().execute(_MODEL_FILE, {"id": model_id}).one()
    return digest, size


def find_model_without_image_size(session: Session) -> ModelRow | None:
    """Return a model whose `image_size` is None: the deployed model if possible, and otherwise the newest."""
    is_deployed = ModelRow.id == _LATEST_RELEASE.with_only_columns(ReleaseRow.model).scalar_subquery()
    query = select(ModelRow).filter_by(image_size=None).order_by(is_deployed.desc(), ModelRow.id.desc())
    return session.scalar(query.limit(1))


def set_missing_architectures(session: Session, architecture: str, image_size: int) -> None:
    """Set `architecture` and `image_size` in every model whose `image_size` is None."""
    statement = update(ModelRow).filter_by(image_size=None)
    session.execute(statement.values(architecture=architecture, image_size=image_size))


def is_released(session: Session, model_id: int) -> bool:
    """Return whether the model has ever been deployed or been a canary."""
    releases = select(ReleaseRow).where((ReleaseRow.model == model_id) | (ReleaseRow.canary == model_id))
    return session.scalar(releases.limit(1)) is not None


def list_models(session: Session) -> Sequence[ModelRow]:
    """Return all models, oldest first."""
    return session.scalars(select(ModelRow).order_by(ModelRow.id)).all()


def list_variants(session: Session, origin_id: int) -> Sequence[ModelRow]:
    """Return the model `origin_id` and its copies, which differ only in their acquisition config."""
    is_variant = (ModelRow.origin == origin_id) | (ModelRow.id == origin_id)
    return session.scalars(select(ModelRow).where(is_variant)).all()


def list_released_origin_ids(session: Session) -> Sequence[int]:
    """Return the model id of each release, oldest first. A copy counts as its origin."""
    origin_id = func.coalesce(ModelRow.origin, ModelRow.id)
    return session.scalars(select(origin_id).join(ReleaseRow).order_by(ReleaseRow.counter)).all()
