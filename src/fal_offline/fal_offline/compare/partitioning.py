"""Which frames each robot sees in each round. Frame numbers past the corpus denote near-duplicates."""

import math
from dataclasses import dataclass

import numpy as np

from fal_core.annotations.labels import get_class_ids
from fal_core.config.schema import MAX_BUDGET
from fal_core.errors import InputError
from fal_offline.compare.corpus import SCENE, Corpus
from fal_offline.compare.experiment import Experiment, PartitionConfig
from fal_sim.robot_assignment import get_partition

DEFAULT_ROBOT_COUNT = 4
DEFAULT_BUDGET = 50
LABELED_FRACTION = 0.2  # of a small dataset after the last round; the random baseline needs 4 times that
MAX_STREAMED_FRAMES = 20_000_000
METHOD_KEYS = {"dirichlet": {"environments", "alpha", "identical", "frames"}, "routes": {"overlap"}}

Streams = dict[str, list[int]]  # by robot


@dataclass(frozen=True)
class Partition:
    """The initially labeled frames, and each round's streams and label budget."""

    initial_frames: list[int]
    rounds: list[Streams]
    budgets: list[int]

    def get_seen_frames(self, round_count: int | None = None) -> list[int]:
        """Return the sorted frames of the first `round_count` rounds, by default of all rounds."""
        rounds = self.rounds[:round_count]
        return sorted({frame for streams in rounds for stream in streams.values() for frame in stream})


def choose_method(corpus: Corpus, config: PartitionConfig) -> str:
    """Return the partitioning method that `config` names or implies, or else the default for `corpus`."""
    changed = set(config.model_dump(exclude_defaults=True)) - (
        {"frames"} if corpus.fingerprint == SCENE else set()
    )
    implied = [method for method, keys in METHOD_KEYS.items() if keys & changed]
    matches_sources = corpus.sources and config.robots in (None, len(corpus.sources))
    default_method = "source" if matches_sources else "routes" if corpus.is_ordered else "dirichlet"
    method = config.by or (implied[0] if implied else default_method)
    if conflicts := [other for other in implied if other != method]:
        raise InputError(
            f"dealing.{min(METHOD_KEYS[conflicts[0]] & changed)} applies"
            f" only if dealing.by is {conflicts[0]}, not {method}"
        )
    if method == "source" and not matches_sources:
        description = (
            f"has {len(corpus.sources)} sources, not {config.robots}"
            if corpus.sources
            else "names no sources"
        )
        raise InputError(
            f"the dataset {description}; add a frames.csv, or set dealing.by to routes or dirichlet"
        )
    return method


def partition_corpus(corpus: Corpus, experiment: Experiment, seed: int) -> Partition:
    """Assign the training frames of `corpus` to robots and rounds, deterministically for `seed`."""
    rng, config, round_count = np.random.default_rng(seed), experiment.dealing, experiment.rounds
    corpus_size, robot_count = len(corpus.train), config.robots or DEFAULT_ROBOT_COUNT
    budget = experiment.budget or max(
        1, min(DEFAULT_BUDGET, int(LABELED_FRACTION * corpus_size / (round_count + 1)))
    )
    start_labels = budget if experiment.start_labels is None else experiment.start_labels
    if start_labels >= corpus_size:
        raise InputError(
            f"the dataset has {corpus_size} training frames, too few for start_labels {start_labels}"
        )
    initial_frames = rng.choice(corpus_size, start_labels, replace=False).tolist()
    method = choose_method(corpus, config)
    if method == "dirichlet":
        round_streams = _partition_by_environment(corpus, config, robot_count, round_count, rng)
    else:
        order = list(range(corpus_size)) if corpus.is_ordered else rng.permutation(corpus_size).tolist()
        routes = {
            f"robot{index + 1}": list(get_partition(order, index, robot_count))
            for index in range(robot_count)
        }
        if method == "source":
            routes = corpus.sources
        segments = [
            {name: list(get_partition(route, index, round_count)) for name, route in routes.items()}
            for index in range(round_count)
        ]
        round_streams = [_add_overlap(streams, config.overlap) for streams in segments]
    _check_size(sum(len(stream) for streams in round_streams for stream in streams.values()), config)
    round_streams = [
        {name: _insert_stops(stream, corpus_size, config, seed) for name, stream in streams.items()}
        for streams in round_streams
    ]
    budgets = [budget] * round_count
    if fraction := experiment.budget_share:
        budgets = [max(1, round(fraction * sum(map(len, streams.values())))) for streams in round_streams]
    if max(budgets) > MAX_BUDGET:
        raise InputError(
            f"budget_share gives {max(budgets):,} labels per round, over the limit of {MAX_BUDGET:,}"
        )
    return Partition(initial_frames, round_streams, budgets)


def _check_size(frame_count: int, config: PartitionConfig) -> None:
    if frame_count * (1 + config.stops * config.stop_frames) > MAX_STREAMED_FRAMES:
        raise InputError(
            f"robots would see over {MAX_STREAMED_FRAMES:,} frames; use fewer robots, frames or stops"
        )


def _add_overlap(streams: Streams, overlap: float) -> Streams:
    """Extend each stream with the end of the previous robot's and the start of the next, as in SMARTL."""
    segments = list(streams.values())
    if len(segments) < 2:
        return streams
    extended = []
    for index, segment in enumerate(segments):
        before, after = segments[index - 1], segments[(index + 1) % len(segments)]
        extra = round(overlap * len(segment))
        extended.append(
            list(dict.fromkeys(before[len(before) - extra // 2 :] + segment + after[: extra - extra // 2]))
        )
    return dict(zip(streams, extended, strict=True))


def _partition_by_environment(
    corpus: Corpus, config: PartitionConfig, robot_count: int, round_count: int, rng: np.random.Generator
) -> list[Streams]:
    """Sample from Dirichlet class distributions, as in FAL. A frame may recur in a later round."""
    environment_count = min(config.environments or robot_count, robot_count)
    groups, corpus_size = _group_by_rarest_class(corpus), len(corpus.train)
    sizes = np.bincount(groups)
    probabilities = (
        np.maximum(rng.dirichlet([config.alpha] * len(sizes), environment_count), 1e-300)[:, groups]
        / sizes[groups]
    )
    stream_count = environment_count if config.identical else robot_count
    if stream_count > corpus_size:
        raise InputError(f"the dataset has {corpus_size} training frames, too few for {stream_count} robots")
    frames_per_stream = min(
        config.frames or math.ceil(corpus_size / (stream_count * round_count)), corpus_size // stream_count
    )
    _check_size(frames_per_stream * robot_count * round_count, config)
    round_streams = []
    for _ in range(round_count):
        is_available, streams = np.ones(corpus_size, bool), []
        for stream_index in range(stream_count):
            # The lowest keys are a sample without replacement, in proportion to `weights`.
            weights = probabilities[stream_index % environment_count]
            keys = np.where(is_available, np.log(rng.exponential(size=corpus_size)) - np.log(weights), np.inf)
            sampled = np.sort(np.argpartition(keys, frames_per_stream - 1)[:frames_per_stream])
            streams.append(rng.permutation(sampled).tolist())
            is_available[streams[-1]] = False
        round_streams.append(
            {f"robot{robot + 1}": streams[robot % stream_count] for robot in range(robot_count)}
        )
    return round_streams


def _group_by_rarest_class(corpus: Corpus) -> np.ndarray:
    """Return a group index per frame, by its rarest class. Empty frames form their own group."""
    class_ids = [get_class_ids(sample.label) for sample in corpus.train]
    counts = np.bincount([index for classes in class_ids for index in classes], minlength=1).tolist()
    rarest = [min(classes, key=counts.__getitem__, default=-1) for classes in class_ids]
    return np.unique(rarest, return_inverse=True)[1]


def _insert_stops(stream: list[int], corpus_size: int, config: PartitionConfig, seed: int) -> list[int]:
    if not config.stops:
        return stream
    rng = np.random.default_rng([seed, *stream])  # robots that see the same frames stop together
    copies = (rng.random(len(stream)) < config.stops) * rng.integers(1, 2 * config.stop_frames, len(stream))
    return [
        frame + corpus_size * copy
        for frame, copy_count in zip(stream, copies.tolist(), strict=True)
        for copy in range(copy_count + 1)
    ]
