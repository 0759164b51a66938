"""The state machines of a round's turns, for the cloud and for a robot. They take events and return messages.

Only the cloud decides which action a turn had, so a late action and the cloud's substitute never both count.
"""

import hashlib
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from fal_core.fleet.rounds import Action, Round, TurnState, plan_round
from fal_core.fleet.signing import is_signed_by, sign_message
from fal_core.fleet.sketch import FleetSketch, SketchEntry
from fal_core.strategies import Strategy

# A robot downloads the sketch this many turns before its own. If the whole fleet downloaded it at once,
# the first robots would miss their deadlines.
SKETCH_PREFETCH_TURNS = 20


@dataclass(frozen=True)
class Member:
    """The cloud's record of a robot in a round. `on_graph` is true if the robot is reachable over ROS."""

    public_key: str
    frames: Sequence[SketchEntry]
    on_graph: bool


class CloudRelay:
    """The cloud's side of a round. It signs accepted actions with `key`, and `clock` returns seconds."""

    def __init__(
        self,
        round_: Round,
        sketch: FleetSketch,
        members: Mapping[str, Member],
        key: str,
        clock: Callable[[], float],
    ) -> None:
        self.round = round_
        self.unresponsive_robots: set[str] = set()  # they missed a deadline, or are known to be offline
        self._turns = TurnState(round_, sketch)
        self.actions = self._turns.actions
        self._members = members
        self._key = key
        self._clock = clock
        self._deadline = clock() + round_.turn_timeout

    @property
    def done(self) -> bool:
        return len(self.actions) == len(self.round.robots)

    @property
    def current_robot(self) -> str:
        """The robot whose turn it is."""
        return self.round.robots[len(self.actions)]

    def receive_action(self, action: Action) -> list[Action]:
        """Return `[action]`, re-signed for publishing, if it is valid for the current turn, else `[]`."""
        if action.turn != len(self.actions) or action.by_cloud or not action.is_valid_for(self.round):
            return []
        if not is_signed_by(action, self._members[action.robot].public_key):
            return []
        return [self._accept_action(action)]

    def advance_turns(self, max_turns: float = math.inf) -> list[Action]:
        """Take up to `max_turns` turns for offline or late robots, and return the actions to publish.

        It stops at the first robot that may still answer. A centralized round completes in one call.
        """
        if self.round.order == "centralized" and not self.done:
            caches = {name: member.frames for name, member in self._members.items()}
            return [self._accept_action(action) for action in self._turns.compute_centralized_actions(caches)]
        accepted: list[Action] = []
        while not self.done and len(accepted) < max_turns:
            robot = self.current_robot
            member = self._members[robot]
            if member.on_graph and robot not in self.unresponsive_robots:
                if self._clock() < self._deadline:
                    break
                self.unresponsive_robots.add(robot)
            substitute = self._turns.compute_next_action(member.frames, by_cloud=True)
            accepted.append(self._accept_action(substitute))
        return accepted

    def _accept_action(self, action: Action) -> Action:
        self._turns.add_action(sign_message(action, self._key))
        self._deadline = self._clock() + self.round.turn_timeout
        return self.actions[-1]


def start_relay(
    round_id: int,
    model: int,
    embedder: str,
    sketch: FleetSketch,
    members: Mapping[str, Member],
    budget: int,
    strategy: Strategy,
    turn_timeout: float,
    key: str,
    clock: Callable[[], float],
) -> CloudRelay:
    """Plan the turns of `members` for `budget` labels, sign the round with `key`, and return its relay."""
    pending = set(sketch.pending_offers)
    frame_counts = {name: sum(frame.id not in pending for frame in members[name].frames) for name in members}
    order, quotas = plan_round(frame_counts, budget, strategy, round_id)
    digest = hashlib.sha256(sketch.to_bytes()).hexdigest()
    round_ = Round(
        round_id, model, embedder, order, quotas, turn_timeout, digest, strategy.order, strategy.offer
    )
    return CloudRelay(sign_message(round_, key), sketch, members, key, clock)


class RobotRelay:
    """A robot's side of its rounds. Messages may be duplicated, late, or arrive before their round."""

    def __init__(self, robot: str, key: str, cloud_public_key: str) -> None:
        self.round: Round | None = None
        self._robot = robot
        self._key = key
        self._cloud_public_key = cloud_public_key
        self._latest_round_id = 0
        self._received_actions: dict[int, Action] = {}  # by turn
        self._turns: TurnState | None = None
        self._remaining_turns: list[int] = []

    @property
    def needs_sketch(self) -> bool:
        """Whether the caller should now download the round's sketch and pass it to `load_sketch`."""
        if self._turns is not None or not self._remaining_turns:
            return False
        return self._remaining_turns[0] - len(self._received_actions) <= SKETCH_PREFETCH_TURNS

    def handle_message(self, message: Round | Action) -> None:
        """Record `message`, unless it belongs to an older round or lacks the cloud's signature."""
        round_id = message.id if isinstance(message, Round) else message.round
        if round_id < self._latest_round_id or not is_signed_by(message, self._cloud_public_key):
            return
        if round_id > self._latest_round_id:
            self._latest_round_id, self.round, self._received_actions = round_id, None, {}
            self.skip_round()
        if isinstance(message, Action):
            self._received_actions[message.turn] = message
        elif self.round is None:
            self.round = message
            if message.order != "centralized":
                self._remaining_turns = [
                    turn for turn, robot in enumerate(message.robots) if robot == self._robot
                ]
        self._remaining_turns = [turn for turn in self._remaining_turns if turn not in self._received_actions]

    def load_sketch(self, data: bytes) -> None:
        """Load the serialized sketch `data`, or skip the round if its digest differs from the round's."""
        if self.round is None or hashlib.sha256(data).hexdigest() != self.round.sketch_digest:
            self.skip_round()
        else:
            self._turns = TurnState(self.round, FleetSketch.from_bytes(data))

    def skip_round(self) -> None:
        """Leave this robot's remaining turns in the current round to the cloud."""
        self._remaining_turns, self._turns = [], None

    def take_turn(self, get_frames: Callable[[str], Sequence[SketchEntry] | None]) -> Action | None:
        """Return this robot's signed action, or None if it is not its turn.

        `get_frames` returns the robot's cached frames for an embedder version, or None if it has no sketch
        under that version. The turn then stays open, so that the cloud takes it if no sketch follows.
        """
        if self.round is None or self._turns is None or not self._remaining_turns:
            return None
        while (action := self._received_actions.get(len(self._turns.actions))) is not None:
            self._turns.add_action(action)
        if len(self._turns.actions) != self._remaining_turns[0]:
            self._turns.update_objective()
            return None
        if (frames := get_frames(self.round.embedder)) is None:
            return None
        self._remaining_turns.pop(0)
        action = self._turns.compute_next_action(frames, by_cloud=False)
        return sign_message(action, self._key)
