"""One round without ROS. Each source acts as a robot, with the fleet's own stream, relay and pool stages."""

import contextlib
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from fal_cloud.coordination import pool, rounds, sketches
from fal_cloud.fleet import Fleet
from fal_cloud.frames import uploads
from fal_cloud.labeling import frame_labels
from fal_cloud.labeling.prelabeler import Prelabeler
from fal_cloud.models import acquisition, graphs, registry
from fal_cloud.store.queries.rounds import load_stored_vectors
from fal_core.config.schema import MAX_CACHE_FRAMES, RobotSettings
from fal_core.embeddings.quantization import get_frame_vectors
from fal_core.embeddings.search import find_nearest_rows
from fal_core.fleet.pool import SelectedFrame
from fal_core.fleet.sketch import SketchEntry
from fal_core.fleet.stream import DUPLICATE_TOLERANCE, is_near_duplicate
from fal_core.images.frames import Frame, FrameError, decode_file
from fal_core.utils.files import to_storable_path
from fal_data.sources import Source, TimestampedFrame
from fal_models.inference import calibration, runtimes
from fal_models.inference.scorer import Scorer
from fal_models.model_file import read_metadata
from fal_offline import local_round
from fal_robot.collection.cache import FrameCache, ScoredFrame
from fal_robot.collection.scoring import StreamScorer, find_skip_reason

CACHED_FRAMES_PER_PICK = 10
# A calibration takes as long as int8 saves in about 700 forward passes.
MIN_PASSES_AFTER_CALIBRATION = 1000
MIN_PASSES_BEFORE_CALIBRATION = 100  # to estimate the remaining passes, and to cache varied frames


@dataclass(frozen=True)
class PickedFrame:
    """A queued frame with the id `frame`, its origin, and why it was selected."""

    frame: str
    source: Path
    camera: str
    time_ns: int
    purpose: str
    reason: str


@dataclass(frozen=True)
class PickResult:
    """The round that `Picker.pick` recorded, and its frames in rank order."""

    round: int | None  # None if nothing was picked
    picks: list[PickedFrame]
    frame_counts: Counter[str]  # frames "read", and those skipped as "blank" or "blurred"


class Picker:
    """Selects frames with the fleet's deployed model. It calls `on_frame` for each frame that it reads."""

    def __init__(self, fleet: Fleet, settings: RobotSettings, on_frame: Callable[[], None]) -> None:
        self._fleet, self._on_frame = fleet, on_frame
        self._frame_counts: Counter[str] = Counter()
        acquisition.apply_config(fleet)
        with fleet.store.read() as session:
            self._model_row = registry.get_deployed_model(session)
        self._model = acquisition.load_and_update_embedder(fleet, self._model_row)
        metadata = read_metadata(fleet.get_model_path(self._model_row))
        can_run_int8 = runtimes.has_int8_kernels() and not runtimes.has_cuda()
        self._may_calibrate = can_run_int8 and graphs.needs_calibration(metadata)
        self._pass_count = self._total_frame_count = 0
        # The model has the class names from when it was trained, and a class may have been renamed since.
        names = zip(fleet.classes, self._model.classes, strict=False)
        favored_classes = [model_name for name, model_name in names if name in settings.favored_classes]
        self._settings = settings.model_copy(update={"favored_classes": favored_classes})

    def pick(self, sources: Sequence[Source], budget: int) -> PickResult:
        """Queue up to `budget` frames of `sources` for labeling, as one closed round."""
        self._total_frame_count = sum(source.frame_count for source in sources)
        prelabeler = Prelabeler(self._fleet)
        prelabeler.process_backlog()
        with contextlib.ExitStack() as stack:
            cache_directory = Path(
                stack.enter_context(tempfile.TemporaryDirectory(prefix=".pick-", dir=self._fleet.directory))
            )
            caches = {}
            for index, source in enumerate(sources):
                cache = FrameCache(
                    cache_directory / f"{index}.db", self._get_cache_settings(budget), seed=index
                )
                caches[str(index)] = stack.enter_context(contextlib.closing(cache))
                self._stream_source(source, cache)
            candidates = self._find_new_frames(caches)
            result = self._enqueue_frames(self._run_round(candidates, budget), budget, caches, sources)
        prelabeler.process_backlog()
        return result

    def _get_cache_settings(self, budget: int) -> RobotSettings:
        frame_count = min(MAX_CACHE_FRAMES, max(self._settings.cache_frames, CACHED_FRAMES_PER_PICK * budget))
        megabytes = self._settings.cache_megabytes * frame_count / self._settings.cache_frames
        return self._settings.model_copy(update={"cache_frames": frame_count, "cache_megabytes": megabytes})

    def _stream_source(self, source: Source, cache: FrameCache) -> None:
        scorer = StreamScorer(self._model, Scorer(self._model, self._model_row.id), self._settings)
        last_scored: dict[str, ScoredFrame] = {}  # by sequence
        for timestamped in self._iter_rate_limited_frames(source):
            frame, camera, stamp_ns = timestamped.frame, timestamped.camera, timestamped.time_ns
            # Unlike a robot, which must publish a prediction for every frame, this checks before inference.
            if reason := find_skip_reason(frame, self._settings):
                self._frame_counts[reason] += 1
                continue
            # Many bags consist mostly of stops, whose frames can share one forward pass.
            sequence = camera if source.is_timed else ""
            last = last_scored.get(sequence)
            if last is None or not is_near_duplicate(last.frame.thumbnail, frame.thumbnail):
                last = last_scored[sequence] = scorer.score_frame(frame, camera, stamp_ns, sequence)[0]
                self._pass_count += 1
            cache.add_frame(replace(last, frame=frame, camera=camera, stamp_ns=stamp_ns))
            if self._is_calibration_due(cache):
                self._calibrate_model(cache)
                scorer = replace(scorer, model=self._model)

    def _is_calibration_due(self, cache: FrameCache) -> bool:
        read_count = self._frame_counts["read"]
        remaining_pass_count = (self._total_frame_count - read_count) * self._pass_count / read_count
        return (
            self._may_calibrate
            and self._pass_count >= MIN_PASSES_BEFORE_CALIBRATION
            and remaining_pass_count >= MIN_PASSES_AFTER_CALIBRATION
            and len(cache) >= calibration.FRAME_COUNT
        )

    def _calibrate_model(self, cache: FrameCache) -> None:
        """Calibrate on cached frames, for this run only, since some of them may become validation frames."""
        frames = [(entry.id, None) for entry in cache.get_sketch(self._model.embedder)]
        encoded_frames = map(cache.read_frame, graphs.sample_frames(frames, calibration.FRAME_COUNT))
        images = graphs.JpegImages([encoded.jpeg for encoded in encoded_frames if encoded])
        self._model, self._may_calibrate = self._model.calibrate(images), False

    def _iter_rate_limited_frames(self, source: Source) -> Iterator[TimestampedFrame]:
        rate = self._settings.max_rate if source.is_timed else None
        last_slots: dict[str, int] = {}
        for timestamped in source.iter_frames():
            self._frame_counts["read"] += 1
            self._on_frame()
            slot = int(timestamped.time_ns * rate // 10**9) if rate else None
            if slot is None or last_slots.get(timestamped.camera) != slot:
                last_slots[timestamped.camera] = slot or 0
                yield timestamped

    def _find_new_frames(self, caches: dict[str, FrameCache]) -> dict[str, list[SketchEntry]]:
        """Return the cached frames that are neither stored nor near-duplicates of the nearest stored one."""
        embedder = self._model.embedder
        cached_entries = {name: cache.get_sketch(embedder) for name, cache in caches.items()}
        with self._fleet.store.read() as session:
            new_ids = sketches.filter_unknown_frames(
                session, [entry.id for entry in chain(*cached_entries.values())]
            )
            stored = load_stored_vectors(session, embedder)
        stored_ids, stored_vectors = list(stored), get_frame_vectors(stored.values())
        thumbnails: dict[str, bytes] = {}

        def is_already_stored(cache: FrameCache, entry: SketchEntry) -> bool:
            nearest_id = stored_ids[find_nearest_rows(get_frame_vectors([entry.vectors]), stored_vectors)[0]]
            with contextlib.suppress(FileNotFoundError, FrameError):
                if nearest_id not in thumbnails:
                    thumbnails[nearest_id] = Frame(frame_labels.read_image(self._fleet, nearest_id)).thumbnail
                # Compare two JPEGs, which shift edge colors alike, with more tolerance for their noise.
                if encoded := cache.read_frame(entry.id):
                    return is_near_duplicate(
                        thumbnails[nearest_id], decode_file(encoded.jpeg).thumbnail, 2 * DUPLICATE_TOLERANCE
                    )
            return False

        return {
            name: [
                entry
                for entry in entries
                if entry.id in new_ids and not (stored_ids and is_already_stored(caches[name], entry))
            ]
            for name, entries in cached_entries.items()
        }

    def _run_round(self, candidates: dict[str, list[SketchEntry]], budget: int) -> local_round.RoundResult:
        config, candidate_count = self._fleet.config, sum(map(len, candidates.values()))
        with self._fleet.store.read() as session:
            selected_embeddings = pool.load_selected_embeddings(session, self._model.embedder)
            validation_count = pool.compute_validation_quota(
                session, config.gate, min(budget, candidate_count)
            )
        return local_round.run_round(
            0, candidates, {}, selected_embeddings, self._fleet.strategy, budget, validation_count
        )

    def _enqueue_frames(
        self,
        round_result: local_round.RoundResult,
        budget: int,
        caches: dict[str, FrameCache],
        sources: Sequence[Source],
    ) -> PickResult:
        rows, picks = {}, {}
        for selected in round_result.selected:
            cache, source = caches[selected.holder], sources[int(selected.holder)]
            if (encoded := cache.read_frame(selected.entry.id)) is None:
                continue
            path, camera = (source.path, encoded.camera) if source.is_timed else (Path(encoded.camera), "")
            origin = f"{to_storable_path(path.absolute())} {camera}".strip()
            row = rows[selected.entry.id] = uploads.store_pixels(
                self._fleet, decode_file(encoded.jpeg), origin
            )
            row.stamp_ns, row.purpose, row.priority = encoded.stamp_ns, selected.purpose, selected.priority
            row.embedder, row.vectors = self._model.embedder, selected.entry.vectors
            row.reason = reason = self._describe_reason(selected, cache)
            picks[row.id] = PickedFrame(
                row.id, path.absolute(), camera, encoded.stamp_ns, selected.purpose, reason
            )

        with self._fleet.store.write() as session:
            if not (new_ids := sketches.filter_unknown_frames(session, list(rows))):
                return PickResult(None, [], self._frame_counts)
            round_ = rounds.create_offline_round(
                session,
                self._model_row,
                budget,
                frames_read=self._frame_counts["read"],
                offered=sum(map(len, round_result.offers.values())),
                evaluations=round_result.evaluations,
            )
            for frame_id in new_ids:
                rows[frame_id].round = round_.id
                session.add(rows[frame_id])
        return PickResult(
            round_.id, [pick for frame_id, pick in picks.items() if frame_id in new_ids], self._frame_counts
        )

    def _describe_reason(self, selected: SelectedFrame, cache: FrameCache) -> str:
        is_favored = selected.purpose == "train" and cache.get_entry(selected.entry.id).score.favored
        return pool.describe_selection(self._fleet, selected) + (
            "; shows a favored class" if is_favored else ""
        )
