"""Runs a strategy through the fleet's own stream, relay and pool stages."""

import dataclasses
import math
import random
import sys
from itertools import chain

import msgpack
import torch

from fal_core.fleet.sketch import FrameEmbedding, SketchEntry
from fal_core.fleet.stream import CacheChanges, CacheEntry, FrameScore, StreamStage
from fal_core.images.frames import ID_BYTES
from fal_core.objectives import IDENTITY
from fal_core.strategies import Strategy
from fal_core.task import Prediction
from fal_models.inference.scorer import Scorer
from fal_models.model import Model
from fal_offline import local_round
from fal_offline.compare.context import ExperimentContext, FrameSummary, format_frame_id
from fal_offline.compare.journal import CachedFrame, CurvePoint, Journal, RunState, Traffic
from fal_offline.compare.partitioning import Streams

ROW_BYTES = len(msgpack.packb([bytes(ID_BYTES), 1, 1, None, b""]))  # a sketch row without its vectors

Caches = dict[str, list[SketchEntry]]


class FleetRun:
    """One strategy's run on one seed, resumed from `journal`."""

    def __init__(self, context: ExperimentContext, strategy: Strategy, journal: Journal) -> None:
        self._context, self._strategy, self._journal = context, strategy, journal
        self._partition = context.get_partition(journal.seed)
        self._base_model = context.base_model.with_acquisition(strategy.recipe)
        self._run: RunState = journal.read(strategy)

    def run_remaining_rounds(self) -> None:
        """Select, train and evaluate in each remaining round, and write the journal after each."""
        run, context, initial_frames = self._run, self._context, self._partition.initial_frames
        if not run.points:
            score = context.get_initial_model(self._journal.seed)[1]
            run.points.append(
                CurvePoint(
                    picks=initial_frames,
                    labels=len(initial_frames),
                    boxes=context.count_boxes(initial_frames),
                    score=score,
                )
            )
        model = self._train_model(run.labeled, len(run.points) - 1)
        for round_index in range(len(run.points) - 1, len(self._partition.rounds)):
            picks, traffic = self._select_frames(round_index, model)
            labeled = run.labeled + picks
            model = self._train_model(labeled, round_index + 1)
            counts = {"labels": len(labeled), "boxes": context.count_boxes(labeled)}
            run.points.append(
                CurvePoint(picks=picks, score=context.evaluate_model(model), traffic=traffic, **counts)
            )
            if round_index + 1 == len(self._partition.rounds):
                run.done, run.caches = True, {}
            self._journal.write(run)

    def _train_model(self, labeled: list[int], completed_rounds: int) -> Model:
        seed = self._journal.seed
        if completed_rounds == 0 and not self._base_model.lacks_loss_head:
            return self._context.get_initial_model(seed)[0].with_acquisition(self._strategy.recipe)
        return self._context.train_model(
            self._base_model,
            labeled,
            len(self._partition.initial_frames) + sum(self._partition.budgets[:completed_rounds]),
            seed,
        )

    def _select_frames(self, round_index: int, model: Model) -> tuple[list[int], Traffic]:
        run, strategy, budget = self._run, self._strategy, self._partition.budgets[round_index]
        labeled = set(run.labeled)
        streams = {
            name: [f for f in stream if f not in labeled]
            for name, stream in self._get_streams(round_index).items()
        }
        cached_frames = {cached.frame for cache in run.caches.values() for cached in cache}
        torch.manual_seed(self._journal.seed * len(self._partition.rounds) + round_index)  # for dropout
        predictions = self._context.predict_frames(
            model, sorted(cached_frames.union(labeled, *streams.values()))
        )

        caches: Caches = {}
        shared_caches: dict[object, list[SketchEntry]] = {}  # robots with equal inputs have equal caches
        for name, stream in streams.items():
            cache = run.caches.get(name, [])
            key = (
                tuple(stream),
                tuple(
                    (cached.frame, cached.weight, cached.offered and strategy.cache == "top")
                    for cached in cache
                ),
            )
            if key not in shared_caches:
                min_capacity = math.ceil(2 * strategy.offers_per_label * budget / len(streams))
                shared_caches[key] = self._update_cache(
                    cache, stream, Scorer(model, 0), predictions, min_capacity
                )
            caches[name] = shared_caches[key]
        pending_offers = {
            name: {format_frame_id(cached.frame) for cached in run.caches.get(name, []) if cached.offered}
            for name in caches
        }
        labeled_embeddings = [
            FrameEmbedding(predictions[frame].vectors, run.holders.get(frame, "")) for frame in run.labeled
        ]
        round_id = self._journal.seed * len(self._partition.rounds) + round_index
        result = local_round.run_round(
            round_id,
            caches,
            pending_offers,
            {"train": labeled_embeddings, "validation": []},
            strategy,
            budget,
        )

        picks = {int(selected.entry.id, 16): selected.holder for selected in result.selected}
        traffic = self._measure_traffic(
            round_index, result, caches, list(picks), model.embedder == self._base_model.embedder
        )
        run.holders |= picks
        run.caches = {
            name: self._get_remaining_frames(caches[name], pending_offers[name] | result.offers[name])
            for name in caches
        }
        return list(picks), traffic

    def _get_streams(self, round_index: int) -> Streams:
        rounds = self._partition.rounds
        if not self._strategy.sees_all_at_once:
            return rounds[round_index]
        return {
            name: [] if round_index else [frame for streams in rounds for frame in streams[name]]
            for name in rounds[0]
        }

    def _update_cache(
        self,
        cache: list[CachedFrame],
        stream: list[int],
        scorer: Scorer,
        predictions: dict[int, Prediction],
        min_capacity: int,
    ) -> list[SketchEntry]:
        """Return one robot's cache after `stream`. `min_capacity` lets the robot fill its quota."""
        rule = self._strategy.cache
        # The other rules are run as in the papers, which never compare frames, so no frame is decoded.
        summarize = rule == "diverse"
        get_summary = self._context.get_frame_summary if summarize else FrameSummary.from_number
        entries = []
        for cached in cache:
            old_score = FrameScore(0, "", b"", cached.uncertainty)
            score = scorer.rescore_frame(predictions[cached.frame], (), old_score)
            summary, is_pinned = get_summary(cached.frame), cached.offered and rule == "top"
            entries.append(
                CacheEntry(summary.id, score, summary.thumbnail, 0, cached.weight, pinned=is_pinned)
            )
        # Pinned offers do not count towards the capacity, and an identity cache is unbounded.
        capacity = max(self._context.experiment.cache_frames, min_capacity) + sum(e.pinned for e in entries)
        max_frames = sys.maxsize if rule == "identity" else capacity
        stage = StreamStage(max_frames, sys.maxsize, entries, random.Random(self._journal.seed), summarize)
        for frame in stream:
            stage.add_frame(get_summary(frame), scorer.score_frame(predictions[frame], (), ""), rule)
        if not summarize:
            stage.evict_overflow(CacheChanges())  # `min_capacity` may have shrunk while `stream` is empty
        return [entry.to_sketch_entry() for entry in stage.entries.values()]

    def _get_remaining_frames(self, cache: list[SketchEntry], offered: set[str]) -> list[CachedFrame]:
        return [
            CachedFrame(
                frame=int(entry.id, 16),
                weight=entry.weight,
                uncertainty=entry.uncertainty,
                offered=entry.id in offered,
            )
            for entry in cache
            if int(entry.id, 16) not in self._run.holders
            and (self._strategy.carries_over or entry.id in offered)
        ]

    def _measure_traffic(
        self,
        round_index: int,
        result: local_round.RoundResult,
        caches: Caches,
        picks: list[int],
        same_embedder: bool,
    ) -> Traffic:
        known = {
            name: {format_frame_id(cached.frame) for cached in cache}
            for name, cache in self._run.caches.items()
        }
        sketch_bytes = sum(
            ROW_BYTES + (0 if same_embedder and entry.id in known.get(name, ()) else len(entry.vectors))
            for name, cache in caches.items()
            for entry in cache
        )
        order = None if self._strategy.offer == IDENTITY else self._strategy.order
        sent = [] if order == "centralized" else result.actions
        offered = [int(frame, 16) for frame in chain(*result.offers.values())]
        return Traffic(
            seen=sum(map(len, self._get_streams(round_index).values())),
            offered=len(offered),
            offered_bytes=sum(map(self._context.get_frame_size, offered)),
            uploads=len(picks),
            upload_bytes=sum(map(self._context.get_frame_size, picks)),
            sketch_bytes=sketch_bytes,
            messages=len(caches) + len(sent),
            message_bytes=sum(len(msgpack.packb(dataclasses.astuple(action))) for action in sent),
            relayed=len(sent) if order == "interactive" else 0,
            evaluations=result.evaluations,
        )
