"""Runs the pool stage on the offers that robots still cache, and requests the selected frames."""

from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from fal_cloud.coordination import robots
from fal_cloud.fleet import Fleet
from fal_cloud.models import registry
from fal_cloud.store import Session
from fal_cloud.store.queries import requests as request_queries
from fal_cloud.store.queries import robots as robot_queries
from fal_cloud.store.queries import rounds as round_queries
from fal_cloud.store.queries import sketches as sketch_queries
from fal_cloud.store.queries.embeddings import load_selected_embeddings
from fal_cloud.store.schema import RequestRow, RobotRow, RoundRow
from fal_core.config.schema import GateConfig
from fal_core.fleet.pool import Pool, SelectedEmbeddings, SelectedFrame
from fal_core.fleet.sketch import SketchEntry


class SelectionInputs(NamedTuple):
    """The candidate frames and offered ids by robot name, and the frames already selected."""

    caches: dict[str, list[SketchEntry]]
    offered: dict[str, set[str]]
    selected: SelectedEmbeddings


def load_inputs(
    session: Session, embedder: str, ignored_request_ids: Collection[int] = ()
) -> SelectionInputs:
    """Load the inputs under `embedder`, as if the requests in `ignored_request_ids` did not exist."""
    return SelectionInputs(
        *sketch_queries.load_candidate_frames(session, embedder, ignored_request_ids),
        load_selected_embeddings(session, embedder, ignored_request_ids),
    )


def compute_validation_quota(session: Session, gate: GateConfig, budget: int) -> int:
    """Return how many of a round's `budget` frames to sample at random for the validation set."""
    if round_queries.has_imported_validation_set(session):
        return 0
    frame_count = round_queries.count_validation_frames(session)
    frame_count += request_queries.count_validation_requests(session)
    return max(0, min(round(gate.sample_share * budget), gate.sample_frames - frame_count))


def find_blocked_robots(session: Session, now: float) -> set[str]:
    """Return the robots that have pending requests but cannot upload. More would starve the queue."""
    with_requests = robot_queries.list_robots_with_requests(session)
    return {robot.name for robot in with_requests if not robots.can_upload(robot, now)}


def close_round(
    fleet: Fleet, round_id: int, embedder: str, now: float, snapshot: SelectionInputs | None = None
) -> None:
    """Select and request the round's frames, under the version `embedder`.

    It needs only the store, so it also works after a restart. `snapshot` has the inputs from the opening of
    the round, with its offers. They are used if a release has since replaced embeddings in the store.
    """
    with fleet.store.read() as session:
        round_ = session.get_one(RoundRow, round_id)
        validation_count = compute_validation_quota(session, fleet.config.gate, round_.budget)
        members = robot_queries.get_active_names(session).intersection(round_.robots)
        is_replaced = snapshot is not None and _has_version_changed(session, embedder, members)
        inputs = snapshot if snapshot and is_replaced else load_inputs(session, embedder)
        pool = _create_pool(fleet, session, inputs, members, now)
    selected = pool.select_frames(round_.budget, validation_count)
    with fleet.store.write() as session:
        _request_frames(fleet, session, selected, round_id, embedder, now)
        round_ = session.get_one(RoundRow, round_id)
        round_.closed = True
        round_.evaluations += pool.evaluations


def replace_lost_requests(fleet: Fleet, embedders: list[str], now: float) -> None:
    """Replace each request that has expired, or whose frame is gone, with the next best offer.

    The offers are those under the first of `embedders` that has a sketch.
    """
    _expire_requests(fleet, now)
    # Selection takes seconds in a large fleet, so it runs outside the write transaction.
    with fleet.store.read() as session:
        if not (lost := request_queries.list_lost_requests(session)):
            return
        lost_ids = [request.id for request in lost]
        embedder = max(embedders, key=robot_queries.get_sketch_embedders(session).__contains__)
        members = robot_queries.get_active_names(session) - find_blocked_robots(session, now)
        pool = _create_pool(fleet, session, load_inputs(session, embedder, lost_ids), members, now)
    budgets = Counter(request.round for request in lost if request.round)
    validation_counts = Counter(request.round for request in lost if request.purpose == "validation")
    selected_by_round = {
        round_id: pool.select_frames(budget, validation_counts[round_id])
        for round_id, budget in budgets.items()
    }
    with fleet.store.write() as session:
        if request_queries.count_requests(session, lost_ids) < len(lost_ids):
            return  # one of the frames arrived during selection, so the next call selects again
        request_queries.delete_requests(session, lost_ids)
        for round_id, selected in selected_by_round.items():
            _request_frames(fleet, session, selected, round_id, embedder, now)


def describe_selection(fleet: Fleet, selected: SelectedFrame) -> str:
    """Return the reason for selecting a frame, which its labeler sees."""
    if selected.purpose == "validation":
        return "drawn at random, to score models on"
    entry, strategy_name, objective = selected.entry, fleet.config.strategy.name, fleet.strategy.pool
    if objective == "facility-location":
        reasons = [f"adds {selected.priority:.2%} to coverage"]
    else:
        reasons = [f"by {objective if strategy_name == 'default' else strategy_name}"]
    reasons += [f"counts as {entry.effective_weight:.3g} frames"] if entry.weight > 1 else []
    # A model that is trained on no class gives every frame an uncertainty of 1.
    reasons += [f"uncertainty {entry.uncertainty:.2f}"] if entry.uncertainty < 1 else []
    return "; ".join(reasons)


def _expire_requests(fleet: Fleet, now: float) -> None:
    with fleet.store.write() as session:
        for name in request_queries.list_overdue_robots(session, now):
            robot = session.get_one(RobotRow, name)
            robots.discard_sketch(session, robot)
            robot.missed_round = True


def _has_version_changed(session: Session, embedder: str, members: Collection[str]) -> bool:
    """Return whether `embedder` is no longer released, or a robot in `members` has reported another."""
    released = (registry.get_deployed_model(session), registry.find_distinct_canary(session))
    return not any(model and model.embedder == embedder for model in released) or any(
        robot.embedder != embedder for robot in robot_queries.list_robots(session, members)
    )


def _create_pool(
    fleet: Fleet, session: Session, inputs: SelectionInputs, members: Collection[str], now: float
) -> Pool:
    rows = robot_queries.list_robots(session, members, sort_by_name=True)
    uploaders_first = sorted(rows, key=lambda robot: not robots.can_upload(robot, now))
    offers = {robot.name: inputs.offered[robot.name] for robot in uploaders_first}
    return Pool(inputs.caches, offers, inputs.selected, fleet.strategy)


def _request_frames(
    fleet: Fleet, session: Session, selected: list[SelectedFrame], round_id: int, embedder: str, now: float
) -> None:
    # A robot may have captured one of the frames since the pool was loaded.
    new_ids = sketch_queries.filter_unknown_frames(session, [frame.entry.id for frame in selected])
    session.add_all(
        RequestRow(
            frame=frame.entry.id,
            robot=frame.holder,
            round=round_id,
            purpose=frame.purpose,
            priority=frame.priority,
            reason=describe_selection(fleet, frame),
            embedder=embedder,
            vectors=frame.entry.vectors,
            expires_at=now + fleet.config.rounds.request_expiry,
        )
        for frame in selected
        if frame.entry.id in new_ids
    )
