"""Creates rounds and records their turns, for the coordinator and for `fal pick`."""

import time
from collections.abc import Collection, Iterable

from fal_cloud.models import registry
from fal_cloud.store import Session
from fal_cloud.store.queries import robots as robot_queries
from fal_cloud.store.queries import rounds as round_queries
from fal_cloud.store.queries import sketches as sketch_queries
from fal_cloud.store.schema import ModelRow, RoundRow
from fal_core.fleet.rounds import Action, Round


def open_round(
    session: Session, model: ModelRow, budget: int, members: Collection[str], now: float, is_fleet_wide: bool
) -> RoundRow:
    """Create an open round of `budget` frames for the robots in `members`.

    A fleet-wide round also flags the robots that miss it because they are rescoring or on another
    embedder version.
    """
    all_robots = robot_queries.list_robots(session)
    for robot in all_robots:
        if robot.name in members:
            robot.missed_round = False
        elif is_fleet_wide and robot.frames_seen and (robot.stale or robot.embedder != model.embedder):
            robot.missed_round = True
    frames_seen = sum(robot.frames_seen for robot in all_robots)
    return _create_round(session, model, budget, now, robots=sorted(members), frames_seen=frames_seen)


def create_offline_round(
    session: Session, model: ModelRow, budget: int, *, frames_read: int, offered: int, evaluations: int
) -> RoundRow:
    """Create a closed round for a selection from files, in which no robot took part."""
    return _create_round(
        session,
        model,
        budget,
        time.time(),
        closed=True,
        robots=[],
        frames_seen=round_queries.get_max_frames_seen(session),
        frames_read=frames_read,
        offered=offered,
        evaluations=evaluations,
    )


def record_actions(session: Session, round_: Round, actions: Iterable[Action]) -> None:
    """Mark the frames of accepted `actions` as offered, and add them to the round's counters."""
    row = session.get_one(RoundRow, round_.id)
    for action in actions:
        row.offered += len(action.frames)
        row.evaluations += action.evaluations
        sketch_queries.mark_offered(session, action.robot, action.frames)
        # A robot's passes count as one turn, at its last. After the cloud takes one pass, it takes the rest.
        if action.robot not in round_.robots[action.turn + 1 :]:
            row.cloud_turns += action.by_cloud
            row.robot_turns += not action.by_cloud


def _create_round(
    session: Session, model: ModelRow, budget: int, opened_at: float, **columns: object
) -> RoundRow:
    row = RoundRow(
        id=round_queries.get_latest_round_id(session) + 1,
        opened_at=opened_at,
        embedder=model.embedder,
        budget=budget,
        model=model.id,
        **columns,
    )
    session.add(row)
    registry.record_deployed_model(session)
    return row
