"""Decides when an automatic round is due, and for which robots."""

import dataclasses
import math
from dataclasses import dataclass

from fal_cloud.coordination import pool, robots
from fal_cloud.coordination.readiness import RESCORING_TIMEOUT_SECONDS, RoundModels
from fal_cloud.models import registry
from fal_cloud.store import Session
from fal_cloud.store.queries import requests as request_queries
from fal_cloud.store.queries import robots as robot_queries
from fal_cloud.store.queries import rounds as round_queries
from fal_cloud.store.queries import sketches as sketch_queries
from fal_core.config.schema import RoundsConfig


@dataclass(frozen=True)
class RoundTrigger:
    """A decision to open a round of `budget` frames."""

    budget: int
    robots: frozenset[str] | None = None  # None for the whole fleet
    even_if_empty: bool = False  # open it although no robot has a candidate frame
    for_canary: bool = False  # open it under the canary's embedder version, if there still is a canary

    @property
    def is_fleet_wide(self) -> bool:
        return self.robots is None and not self.for_canary


def find_due_round(
    session: Session, config: RoundsConfig, models: RoundModels, now: float, idle_seconds: float
) -> RoundTrigger | None:
    """Return the round that is due at `now`, if any. The last round closed `idle_seconds` ago."""
    # A robot that is rarely online can always be one embedder version behind, so it gets a catch-up round.
    for embedder in models.embedders:
        if names := robot_queries.get_catch_up_names(session, embedder):
            budget = math.ceil(config.budget * len(names) / len(robot_queries.get_active_names(session)))
            return RoundTrigger(budget, names, for_canary=embedder != models.deployed.embedder)
    if idle_seconds < config.interval:
        return None
    queued_count = round_queries.count_queued_frames(session)
    if queued_count > config.low_queue:
        return None

    present = [robot for robot in robot_queries.list_robots(session) if robots.is_present(robot, now)]
    release = registry.get_latest_release(session)
    if now - release.created_at < RESCORING_TIMEOUT_SECONDS and any(
        robot.model != release.get_model_for(robot.name) for robot in present
    ):
        return None  # even under the same embedder version, the new model's uncertainties are worth the wait
    uploaders = [robot.name for robot in present if not robot.holding]
    incoming_count = request_queries.count_robot_requests(session, uploaders)
    return RoundTrigger(config.budget) if queued_count + incoming_count <= config.low_queue else None


def split_trigger(
    session: Session, trigger: RoundTrigger, models: RoundModels, now: float
) -> list[RoundTrigger]:
    """Divide the budget of a fleet-wide `trigger` between the canary's robots and the others.

    A round has one embedder version, so each group needs its own. The shares follow the robot counts, except
    that a group with too few frames leaves the rest to the other.
    """
    if not (trigger.is_fleet_wide and models.canary):
        return [trigger]
    blocked = pool.find_blocked_robots(session, now)
    other_counts, canary_counts = (
        sketch_queries.count_candidate_frames(session, embedder, blocked) for embedder in models.embedders
    )
    if not canary_counts:
        return [trigger]
    share = round(trigger.budget * len(canary_counts) / (len(canary_counts) + len(other_counts)))
    share = min(max(share, trigger.budget - sum(other_counts.values())), sum(canary_counts.values()))
    other_share = trigger.budget - share if other_counts else 0
    triggers = [dataclasses.replace(trigger, budget=other_share), RoundTrigger(share, for_canary=True)]
    return [part for part in triggers if part.budget]
