"""Rounds and actions: their messages, the plan of turns, and the computation of each turn."""

import bisect
import dataclasses
import itertools
import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fal_core.embeddings.quantization import DIMENSIONS, MAX_VECTORS_PER_FRAME, count_vectors
from fal_core.fleet.sketch import Candidate, FleetSketch, FrameEmbedding, SketchEntry
from fal_core.objectives import IDENTITY, OBJECTIVES, Objective, Query
from fal_core.selection.greedy import Quotas
from fal_core.strategies import Strategy

MAX_ACTION_VECTORS = 320  # keeps an action message under 64 KB
MAX_TURNS = 1500  # keeps a round message under 64 KB
ONE_PASS_QUOTA = 10  # a larger quota is split over several turns
MAX_EVALUATIONS = 2**32 - 1


@dataclass(frozen=True)
class Round:
    """The announcement of a round. The message of the same name in `fal_msgs` documents the fields."""

    id: int
    model: int
    embedder: str
    robots: list[str]
    quotas: list[int]
    turn_timeout: float
    sketch_digest: str
    order: str = "interactive"
    objective: str = "facility-location"
    signature: bytes = b""


@dataclass(frozen=True)
class Action:
    """The frames offered in one turn. The message of the same name in `fal_msgs` documents the fields."""

    round: int
    turn: int
    robot: str
    embedder: str
    frames: list[str]
    vector_counts: bytes
    vectors: bytes
    by_cloud: bool
    evaluations: int = 0
    signature: bytes = b""

    def is_valid_for(self, round_: Round) -> bool:
        """Return whether this action is well formed and matches its turn's robot and quota in `round_`."""
        return (
            (self.round, self.embedder) == (round_.id, round_.embedder)
            and self.turn < len(round_.robots)
            and self.robot == round_.robots[self.turn]
            and len(self.frames) == len(self.vector_counts) <= round_.quotas[self.turn]
            and all(0 < count <= MAX_VECTORS_PER_FRAME for count in self.vector_counts)
            and len(self.vectors) == sum(self.vector_counts) * DIMENSIONS <= MAX_ACTION_VECTORS * DIMENSIONS
        )

    def get_embeddings(self) -> list[FrameEmbedding]:
        """Split `vectors` into one embedding per offered frame."""
        offsets = itertools.accumulate((count * DIMENSIONS for count in self.vector_counts), initial=0)
        return [
            FrameEmbedding(self.vectors[start:end], self.robot) for start, end in itertools.pairwise(offsets)
        ]


def build_objective_sketch(
    objective: str,
    strategy: Strategy,
    caches: Mapping[str, Sequence[SketchEntry]],
    covered: Sequence[FrameEmbedding],
) -> FleetSketch:
    """Return a sketch with only the parts of `caches` and `covered` that the named `objective` reads."""
    objective_class = OBJECTIVES[objective]
    entries = itertools.chain(*caches.values()) if objective_class.covers_fleet else ()
    sketch = FleetSketch.from_entries(
        entries, (frame.vectors for frame in covered), strategy.beta, strategy.weighted
    )
    return dataclasses.replace(sketch, covered=list(covered) if objective_class.reads_labeled else [])


def build_round_sketch(
    strategy: Strategy,
    caches: Mapping[str, Sequence[SketchEntry]],
    offered: Mapping[str, Collection[str]],
    covered: Sequence[FrameEmbedding],
) -> FleetSketch:
    """Return the sketch that robots download. `offered` has each robot's open offers from earlier rounds."""
    sketch = build_objective_sketch(strategy.offer, strategy, caches, covered)
    if strategy.order != "distributed":
        return sketch
    # Without feedback from the pool stage, robots would offer the same unselected frames in every round.
    pending = {entry.id for name in caches for entry in caches[name] if entry.id in offered.get(name, ())}
    return dataclasses.replace(sketch, pending_offers=sorted(pending))


def plan_round(
    frame_counts: Mapping[str, int], budget: int, strategy: Strategy, round_id: int
) -> tuple[list[str], list[int]]:
    """Return the robot and the quota of each turn, given `budget` labels and each robot's frame count."""
    if strategy.offer == IDENTITY:
        return [], []  # every cached frame is an offer
    frame_counts = {name: min(count, strategy.quota or count) for name, count in frame_counts.items()}
    if strategy.pool != IDENTITY:
        return plan_turns(frame_counts, math.ceil(strategy.offers_per_label * budget), round_id)
    # Every offer will be labeled, so the excess from rounding up is removed from the last largest quotas.
    order, quotas = plan_turns(frame_counts, budget, round_id)
    totals = _sum_quotas(order, quotas)
    max_total = max(totals.values(), default=0)
    largest = {name for name in totals if totals[name] == max_total}
    for turn in reversed(range(len(order))):
        if order[turn] in largest and sum(quotas) > budget:
            largest.remove(order[turn])
            quotas[turn] -= 1
    return list(itertools.compress(order, quotas)), list(filter(None, quotas))


def _sum_quotas(order: list[str], quotas: list[int]) -> Counter[str]:
    totals: Counter[str] = Counter()
    for name, quota in zip(order, quotas, strict=True):
        totals[name] += quota
    return totals


def plan_turns(
    frame_counts: Mapping[str, int], offer_count: int, round_id: int
) -> tuple[list[str], list[int]]:
    """Return the robot and the quota of each turn, for `offer_count` offers in total.

    Quotas are equal, except that what exceeds a robot's entry in `frame_counts` goes to the others.
    The first turn rotates with `round_id`. A large quota is split over two or more passes, so that early
    robots do not spend all of theirs on regions of which later robots have better frames.
    """
    names = sorted(name for name, count in frame_counts.items() if count)
    if not names:
        return [], []
    first = round_id % len(names)
    robot_quota = bisect.bisect_left(
        range(offer_count),
        offer_count,
        key=lambda quota: sum(min(quota, count) for count in frame_counts.values()),
    )
    pass_count = 2 if robot_quota > ONE_PASS_QUOTA and 2 * len(names) <= MAX_TURNS else 1
    pass_quota = min(math.ceil(robot_quota / pass_count), MAX_ACTION_VECTORS)
    turns = [
        (name, min(pass_quota, min(robot_quota, frame_counts[name]) - assigned))
        for assigned in range(0, robot_quota, pass_quota)
        for name in names[first:] + names[:first]
        if frame_counts[name] > assigned
    ]
    return [name for name, _ in turns], [quota for _, quota in turns]


class TurnState:
    """A round's accepted actions, from which it computes the next. Each robot and the cloud has its own."""

    def __init__(self, round_: Round, sketch: FleetSketch) -> None:
        self.actions: list[Action] = []
        self._round, self._sketch = round_, sketch
        self._objective = OBJECTIVES[round_.objective](sketch)
        self._applied_count = 0  # actions that the objective already accounts for

    def add_action(self, action: Action) -> None:
        """Append the accepted `action` of the next turn."""
        self.actions.append(action)

    def update_objective(self) -> None:
        """Apply new actions to the objective. Calling this ahead of a turn shortens the turn."""
        if self._round.order == "interactive" and (new_actions := self.actions[self._applied_count :]):
            self._objective.cover([frame for action in new_actions for frame in action.get_embeddings()])
        self._applied_count = len(self.actions)

    def compute_next_action(self, frames: Sequence[SketchEntry], by_cloud: bool) -> Action:
        """Return the unsigned action of the next turn, chosen from its robot's cached `frames`."""
        self.update_objective()
        turn = len(self.actions)
        robot, objective, visible = self._round.robots[turn], self._objective, self.actions
        if self._round.order == "distributed" and (visible := [own for own in visible if own.robot == robot]):
            objective = OBJECTIVES[self._round.objective](self._sketch)
            objective.cover([frame for action in visible for frame in action.get_embeddings()])
        offered = {frame for action in visible for frame in action.frames}.union(self._sketch.pending_offers)
        candidates = [(robot, frame) for frame in frames if frame.id not in offered]
        offers, evaluations = self._pick_candidates(objective, candidates, self._round.quotas[turn], None)
        return self._build_action(turn, offers, by_cloud, evaluations)

    def compute_centralized_actions(self, caches: Mapping[str, Sequence[SketchEntry]]) -> list[Action]:
        """Return the actions of all turns, from one greedy selection over `caches` within the quotas."""
        robots, quotas = self._round.robots, self._round.quotas
        limits = _sum_quotas(robots, quotas)
        candidates = [(name, frame) for name in limits for frame in caches[name]]
        picked, evaluations = self._pick_candidates(
            self._objective, candidates, sum(quotas), Quotas([name for name, _ in candidates], limits)
        )
        by_robot = {name: iter([pick for pick in picked if pick[0] == name]) for name in limits}
        return [
            self._build_action(
                turn, list(itertools.islice(by_robot[name], quotas[turn])), True, 0 if turn else evaluations
            )
            for turn, name in enumerate(robots)
        ]

    def _pick_candidates(
        self, objective: Objective, candidates: list[Candidate], budget: int, quotas: Quotas | None
    ) -> tuple[list[Candidate], int]:
        before, rng = objective.evaluations, np.random.default_rng([self._round.id, len(self.actions)])
        picks = objective.pick(Query(candidates, budget, rng, quotas)) if candidates else []
        return [candidates[pick.candidate] for pick in picks], objective.evaluations - before

    def _build_action(self, turn: int, picked: list[Candidate], by_cloud: bool, evaluations: int) -> Action:
        totals = list(itertools.accumulate(count_vectors(offer.vectors) for _, offer in picked))
        offers = [offer for _, offer in picked[: bisect.bisect_right(totals, MAX_ACTION_VECTORS)]]
        return Action(
            round=self._round.id,
            turn=turn,
            robot=self._round.robots[turn],
            embedder=self._round.embedder,
            frames=[offer.id for offer in offers],
            vector_counts=bytes(count_vectors(offer.vectors) for offer in offers),
            vectors=b"".join(offer.vectors for offer in offers),
            by_cloud=by_cloud,
            evaluations=min(evaluations, MAX_EVALUATIONS),
        )
