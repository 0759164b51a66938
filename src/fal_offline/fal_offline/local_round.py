"""One round's relay and pool stage in a single process, for `fal pick` and `fal compare`."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fal_core.fleet import signing
from fal_core.fleet.pool import Pool, SelectedEmbeddings, SelectedFrame
from fal_core.fleet.relay import Member, start_relay
from fal_core.fleet.rounds import Action, build_round_sketch
from fal_core.fleet.sketch import SketchEntry
from fal_core.objectives import IDENTITY
from fal_core.strategies import Strategy


@dataclass(frozen=True)
class RoundResult:
    """The frames that a round selected, and the offers, actions and objective evaluations behind them."""

    selected: list[SelectedFrame]
    offers: dict[str, set[str]]  # the frame ids offered in this round, by robot
    actions: list[Action]
    evaluations: int


def run_round(
    round_id: int,
    caches: Mapping[str, Sequence[SketchEntry]],
    pending_offers: Mapping[str, set[str]],
    selected_embeddings: SelectedEmbeddings,
    strategy: Strategy,
    budget: int,
    validation_count: int = 0,
) -> RoundResult:
    """Select up to `budget` frames from `caches`, of which `validation_count` are for validation.

    `caches` and `pending_offers`, the frame ids offered in earlier rounds, are keyed by robot name.
    """
    sketch = build_round_sketch(strategy, caches, pending_offers, selected_embeddings["train"])
    members = {name: Member("", entries, on_graph=False) for name, entries in caches.items()}
    relay = start_relay(
        round_id, 0, "", sketch, members, budget, strategy, 0, signing.generate_signing_key(), time.monotonic
    )
    offers: dict[str, set[str]] = {name: set() for name in caches}
    for action in relay.advance_turns():
        offers[action.robot].update(action.frames)
    if strategy.offer == IDENTITY:
        offers = {
            name: {entry.id for entry in caches[name]} - pending_offers.get(name, set()) for name in caches
        }
    pool = Pool(
        caches,
        {name: offers[name] | pending_offers.get(name, set()) for name in caches},
        selected_embeddings,
        strategy,
    )
    selected = pool.select_frames(budget, validation_count)
    evaluations = pool.evaluations + sum(action.evaluations for action in relay.actions)
    return RoundResult(selected, offers, relay.actions, evaluations)
