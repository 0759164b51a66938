"""The state machine that runs rounds. It takes events and returns messages to publish, without ROS."""

import logging
import time
from collections.abc import Callable, Mapping

from fal_cloud.coordination import pool, readiness, robots, rounds, schedule
from fal_cloud.errors import NotFoundError
from fal_cloud.fleet import Fleet
from fal_cloud.models import acquisition
from fal_cloud.store.queries import embeddings as embedding_queries
from fal_cloud.store.queries import requests as request_queries
from fal_cloud.store.queries import robots as robot_queries
from fal_cloud.store.queries import rounds as round_queries
from fal_cloud.store.queries import sketches as sketch_queries
from fal_cloud.store.schema import RobotRow
from fal_core.fleet.relay import CloudRelay, Member, start_relay
from fal_core.fleet.rounds import Action, Round, build_round_sketch
from fal_core.objectives import IDENTITY

# After this many turns taken for absent robots, the actions are published and the node's other callbacks run.
MAX_CLOUD_TURNS_PER_STEP = 20

log = logging.getLogger(__name__)


class Coordinator:
    """Opens, relays and closes one round at a time. Both clocks return seconds."""

    def __init__(
        self,
        fleet: Fleet,
        wall_clock: Callable[[], float] = time.time,
        monotonic_clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._fleet = fleet
        self._wall_clock = wall_clock
        self._monotonic_clock = monotonic_clock
        self._relay: CloudRelay | None = None
        self._recorded_action_count = 0
        self._sketch: tuple[int, bytes] | None = None  # the open round's id and serialized sketch
        self._snapshot: pool.SelectionInputs | None = None  # of the open round
        self._manual_trigger: schedule.RoundTrigger | None = None
        self._split_triggers: list[schedule.RoundTrigger] = []  # the parts of a budget that have not opened
        self._idle_since = monotonic_clock()
        self._last_revision_sum: int | None = None

    def request_round(self, budget: int | None) -> None:
        """Open a round of `budget` frames, by default `rounds.budget`, at a later tick. Thread-safe."""
        budget = budget or self._fleet.config.rounds.budget
        self._manual_trigger = schedule.RoundTrigger(budget, even_if_empty=True)

    def get_fleet_sketch(self, round_id: int) -> bytes:
        """Return the serialized fleet sketch of the open round `round_id`. Thread-safe."""
        sketch = self._sketch
        if sketch is None or sketch[0] != round_id:
            raise NotFoundError(f"round {round_id} is not open")
        return sketch[1]

    def get_round_progress(self) -> dict[str, object] | None:
        """Return the id, turn order and turn index of the open or requested round, if any. Thread-safe."""
        if (relay := self._relay) is None:
            is_requested = self._manual_trigger or self._split_triggers
            return {"id": None, "robots": [], "turn": 0} if is_requested else None
        return {"id": relay.round.id, "robots": relay.round.robots, "turn": len(relay.actions)}

    def tick(self) -> list[Round | Action]:
        """Advance the open round, or open one that is due. Return the messages to publish."""
        if self._relay is not None:
            self._mark_absent_robots(self._relay)
            return [*self._advance_round(self._relay)]
        now = self._wall_clock()
        with self._fleet.store.read() as session:
            interrupted_rounds = round_queries.list_open_rounds(session)
            has_lost_requests = request_queries.has_lost_requests(session, now)
            may_open = self._manual_trigger or self._split_triggers or self._fleet.config.rounds.automatic
            if not (may_open or interrupted_rounds or has_lost_requests):
                return []
            models = readiness.find_round_models(session, now, self._monotonic_clock() - self._idle_since)
        if models is None or not acquisition.is_current(self._fleet, models.deployed):
            return []
        for row in interrupted_rounds:
            embedder = row.embedder if row.embedder in models.embedders else models.deployed.embedder
            pool.close_round(self._fleet, row.id, embedder, now)
        if has_lost_requests:
            pool.replace_lost_requests(self._fleet, models.embedders, now)
        if not self._split_triggers and (trigger := self._pop_trigger(models, now)):
            with self._fleet.store.read() as session:
                self._split_triggers = schedule.split_trigger(session, trigger, models, now)
        if not self._split_triggers:
            return []
        relay = self._relay = self._open_round(self._split_triggers.pop(0), models, now)
        return [relay.round, *self._advance_round(relay)] if relay else []

    def receive_action(self, action: Action, size: int) -> list[Action]:
        """Handle a robot's proposed action, `size` bytes on the wire. Return the actions to publish."""
        if self._relay is None or not self._relay.receive_action(action):
            return []
        return self._advance_round(self._relay, {robots.TrafficKey(action.robot, for_next_round=False): size})

    def _pop_trigger(self, models: readiness.RoundModels, now: float) -> schedule.RoundTrigger | None:
        config = self._fleet.config.rounds
        manual_trigger, self._manual_trigger = self._manual_trigger, None
        if manual_trigger or not config.automatic:
            return manual_trigger
        with self._fleet.store.read() as session:
            trigger = schedule.find_due_round(
                session, config, models, now, self._monotonic_clock() - self._idle_since
            )
            revision_sum = robot_queries.sum_sketch_revisions(session)
        if trigger is None:
            return None
        if trigger.robots:
            with self._fleet.store.write() as session:
                robot_queries.clear_missed_round(session, trigger.robots)
            return trigger
        if revision_sum == self._last_revision_sum:
            return None  # unchanged sketches would yield no new frames
        self._last_revision_sum = revision_sum
        return trigger

    def _open_round(
        self, trigger: schedule.RoundTrigger, models: readiness.RoundModels, now: float
    ) -> CloudRelay | None:
        strategy = self._fleet.strategy
        model = models.canary if trigger.for_canary and models.canary else models.deployed
        with self._fleet.store.read() as session:
            caches, offered = sketch_queries.load_candidate_frames(session, model.embedder)
            names = (caches.keys() & (trigger.robots or caches)) - pool.find_blocked_robots(session, now)
            members = {
                robot.name: Member(robot.public_key, caches[robot.name], robots.can_take_turns(robot, now))
                for robot in robot_queries.list_robots(session, names)
            }
            if not members and not trigger.even_if_empty:
                return None
            selected = embedding_queries.load_selected_embeddings(session, model.embedder)

        sketch = build_round_sketch(strategy, caches, offered, selected["train"])
        with self._fleet.store.write() as session:
            row = rounds.open_round(
                session, model, trigger.budget, members.keys(), now, trigger.is_fleet_wide
            )
            if strategy.offer == IDENTITY:
                row.offered = sum(len(member.frames) for member in members.values())
            relay = start_relay(
                row.id,
                model.id,
                model.embedder,
                sketch,
                members,
                trigger.budget,
                strategy,
                self._fleet.config.rounds.turn_timeout,
                self._fleet.key,
                self._monotonic_clock,
            )
        self._sketch, self._recorded_action_count = (row.id, sketch.to_bytes()), 0
        self._snapshot = pool.SelectionInputs(caches, offered, selected)
        log.info("Round %d is open: %d frames from %d robots.", row.id, trigger.budget, len(members))
        return relay

    def _mark_absent_robots(self, relay: CloudRelay) -> None:
        """Skip the timeout of robots that disconnect before their turn, as happens in a long round."""
        now = self._wall_clock()
        with self._fleet.store.read() as session:
            if not (relay.done or robots.can_take_turns(session.get_one(RobotRow, relay.current_robot), now)):
                all_robots = robot_queries.list_robots(session)
                relay.unresponsive_robots.update(
                    robot.name for robot in all_robots if not robots.can_take_turns(robot, now)
                )

    def _advance_round(
        self, relay: CloudRelay, received_bytes: Mapping[robots.TrafficKey, int] | None = None
    ) -> list[Action]:
        relay.advance_turns(MAX_CLOUD_TURNS_PER_STEP)
        # This includes any actions that an earlier call failed to write.
        if new_actions := relay.actions[self._recorded_action_count :]:
            with self._fleet.store.write() as session:
                robots.record_traffic(session, received_bytes or {})
                rounds.record_actions(session, relay.round, new_actions)
                for name in relay.unresponsive_robots.intersection(action.robot for action in new_actions):
                    session.get_one(RobotRow, name).on_graph = False  # until its next report
            self._recorded_action_count += len(new_actions)
        if relay.done:
            self._close_round(relay)
        return new_actions

    def _close_round(self, relay: CloudRelay) -> None:
        snapshot, self._snapshot = self._snapshot, None
        self._relay = self._sketch = None
        self._idle_since = self._monotonic_clock()
        if snapshot:
            for action in relay.actions:
                snapshot.offered[action.robot].update(action.frames)
        pool.close_round(self._fleet, relay.round.id, relay.round.embedder, self._wall_clock(), snapshot)
