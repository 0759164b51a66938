"""Decides under which embedder versions a selection can run, and when it waits for re-embedding."""

from dataclasses import dataclass

from fal_cloud.coordination import robots
from fal_cloud.models import registry
from fal_cloud.store import Session
from fal_cloud.store.queries import embeddings as embedding_queries
from fal_cloud.store.queries import robots as robot_queries
from fal_cloud.store.schema import ModelRow, ReleaseRow, RobotRow

RESCORING_TIMEOUT_SECONDS = 120.0  # how long after a release a selection waits for any connected robot
MAJORITY_TIMEOUT_SECONDS = 900.0  # how long it waits while most connected robots have not rescored


@dataclass(frozen=True)
class RoundModels:
    """The models under which a round can run. `canary` is set once all stored frames have its embedding."""

    deployed: ModelRow
    canary: ModelRow | None

    @property
    def embedders(self) -> list[str]:
        return [model.embedder for model in (self.deployed, self.canary) if model]


def find_round_models(session: Session, now: float, idle_seconds: float) -> RoundModels | None:
    """Return the models to select under at `now`, or None to wait. The last round closed `idle_seconds` ago.

    Selecting too early would miss the robots that are rescoring, or repeat frames that the fleet already has.
    """
    release = registry.get_latest_release(session)
    deployed, canary = registry.get_deployed_model(session), registry.find_distinct_canary(session)
    if embedding_queries.list_outdated_ids(session, deployed.embedder, 1):
        return None
    release_age = now - release.created_at
    if release_age < MAJORITY_TIMEOUT_SECONDS:
        present = [robot for robot in robot_queries.list_robots(session) if robots.is_present(robot, now)]
        rescoring_count = sum(_is_rescoring(robot, release, deployed, canary) for robot in present)
        if rescoring_count > (0 if release_age < RESCORING_TIMEOUT_SECONDS else len(present) / 2):
            return None

    is_recent = min(release_age, idle_seconds) < RESCORING_TIMEOUT_SECONDS
    if canary and embedding_queries.list_outdated_ids(session, canary.embedder, 1, is_alternate=True):
        if is_recent:
            return None
        canary = None  # a large store must not delay the other robots
    models = RoundModels(deployed, canary)
    if is_recent and any(
        robots.can_upload(robot, now)
        for embedder in models.embedders
        for robot in embedding_queries.list_robots_with_unembedded_requests(session, embedder)
    ):
        return None  # the cloud embeds those frames as soon as they arrive
    sketch_embedders = robot_queries.get_sketch_embedders(session)
    return None if sketch_embedders and sketch_embedders.isdisjoint(models.embedders) else models


def _is_rescoring(robot: RobotRow, release: ReleaseRow, deployed: ModelRow, canary: ModelRow | None) -> bool:
    """Return whether `robot` is rescoring its cache, or has yet to install a model that makes it do so."""
    model_id = release.get_model_for(robot.name)
    embedder = (canary if canary and canary.id == model_id else deployed).embedder
    return bool(robot.stale or (robot.frames_seen and robot.model != model_id and robot.embedder != embedder))
