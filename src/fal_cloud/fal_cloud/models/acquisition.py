"""Keeps the deployed model's acquisition settings equal to the config's, by releasing a copy of the model."""

import logging
from typing import TYPE_CHECKING

from fal_cloud.fleet import Fleet
from fal_cloud.models import registry
from fal_cloud.store.queries import models as model_queries
from fal_cloud.store.schema import ModelRow
from fal_core.config.acquisition import AcquisitionConfig
from fal_core.errors import InputError

if TYPE_CHECKING:
    from fal_models.model import Model

log = logging.getLogger(__name__)


def is_current(fleet: Fleet, model: ModelRow) -> bool:
    """Return whether `model` has the acquisition settings of the fleet's strategy."""
    return AcquisitionConfig(**model.recipe) == fleet.strategy.recipe


def apply_config(fleet: Fleet) -> None:
    """If the deployed model is not current, deploy a copy that is. An existing copy is reused."""
    with fleet.store.read() as session:
        deployed = registry.get_deployed_model(session)
        if is_current(fleet, deployed):
            return
        origin_id = deployed.origin or deployed.id
        variants = model_queries.list_variants(session, origin_id)
        variant = next((model for model in variants if is_current(fleet, model)), None)
    variant = variant or _create_variant(fleet, deployed, origin_id)
    with fleet.store.write() as session:
        if registry.get_deployed_model(session).id == deployed.id:
            session.add(variant)
            session.flush()
            registry.promote_model(session, variant.id, force=True)
            log.info("Model %d is model %d with the config's strategy.", variant.id, origin_id)


def load_and_update_embedder(fleet: Fleet, row: ModelRow) -> "Model":
    """Load a model. If a migration flagged `row` as `embedder_outdated`, store its current version."""
    model = fleet.load_model(row)
    if row.embedder_outdated:
        with fleet.store.write() as session:
            for target in (row, session.get_one(ModelRow, row.id)):
                target.embedder, target.embedder_outdated = model.embedder, False
    return model


def _create_variant(fleet: Fleet, deployed: ModelRow, origin_id: int) -> ModelRow:
    model = fleet.load_model(deployed).with_acquisition(fleet.strategy.recipe)
    if model.lacks_loss_head and deployed.labels:
        raise InputError(
            f"the score {model.acquisition.score!r} is learned in training, and model {deployed.id} was"
            " trained without it; run `fal train --promote` first"
        )
    variant = fleet.save_model(model)
    variant.origin, variant.reason = origin_id, f"model {origin_id} with another strategy"
    for name in ("labels", "verdict", "scores", "comparison", "known_classes", "provenance", "notes"):
        setattr(variant, name, getattr(deployed, name))
    return variant
