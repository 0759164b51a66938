"""The two baseline policies: random labeling and federated averaging."""

import io
from collections.abc import Sequence

import numpy as np

from fal_core.utils.files import write_durably
from fal_models.model_file import serialize_checkpoint
from fal_offline.compare.context import ExperimentContext
from fal_offline.compare.journal import CurvePoint, Journal, Traffic
from fal_sim.robot_assignment import get_partition

EXTRA_LABEL_MULTIPLES = (1.5, 2, 3, 4)  # multiples of the label count after the last round


def run_random(context: ExperimentContext, journal: Journal) -> None:
    """Label frames uniformly among those seen so far, then continue to `EXTRA_LABEL_MULTIPLES`.

    The last model embeds all frames, which gives the reference embeddings for every policy.
    """
    run, partition, seed = journal.read(None), context.get_partition(journal.seed), journal.seed
    rng, seen = np.random.default_rng([seed, 1]), partition.get_seen_frames()
    total = len(partition.initial_frames) + sum(partition.budgets)
    extra_budgets = np.diff(
        [total, *(round(multiple * total) for multiple in EXTRA_LABEL_MULTIPLES)]
    ).tolist()
    labeled, budget_spent, model = list(partition.initial_frames), len(partition.initial_frames), None
    if not run.points:
        run.points.append(
            _build_point(context, labeled, labeled, context.get_initial_model(seed)[1], Traffic())
        )
    for index, budget in enumerate(partition.budgets + extra_budgets):
        is_round = index < len(partition.rounds)
        picks = _sample_unlabeled(
            partition.get_seen_frames(index + 1) if is_round else seen, labeled, budget, rng
        )
        if not picks and not is_round:
            break
        labeled += picks
        budget_spent = budget_spent + budget if is_round else len(labeled)
        if index + 1 < len(run.points):
            continue
        model = context.train_model(context.base_model, labeled, budget_spent, seed)
        size = sum(map(context.get_frame_size, picks))
        traffic = Traffic(offered=len(picks), offered_bytes=size, uploads=len(picks), upload_bytes=size)
        traffic.seen = sum(map(len, partition.rounds[index].values())) if is_round else 0
        run.points.append(_build_point(context, picks, labeled, context.evaluate_model(model), traffic))
        journal.write(run)
    frames = sorted({*seen, *partition.initial_frames})
    predictions = context.predict_frames(
        model or context.train_model(context.base_model, labeled, budget_spent, seed), frames
    )
    vectors = np.array([np.frombuffer(predictions[frame].vectors, np.int8) for frame in frames])
    np.savez(packed := io.BytesIO(), frames=frames, vectors=vectors)
    write_durably(journal.vectors_path, packed.getvalue())
    run.done = True
    journal.write(run)


def run_federated(context: ExperimentContext, multiple: int, journal: Journal) -> None:
    """Have each robot label `multiple` times its share of the budget at random, and average their models.

    The models are not saved, so an interrupted run restarts.
    """
    run, partition, seed = journal.read(multiple), context.get_partition(journal.seed), journal.seed
    rng, (model, score) = np.random.default_rng([seed, 2]), context.get_initial_model(seed)
    run.points = [_build_point(context, partition.initial_frames, partition.initial_frames, score, Traffic())]
    robot_labels: dict[str, list[int]] = {name: [] for name in partition.rounds[0]}
    steps, model_bytes = context.experiment.federated_steps, len(serialize_checkpoint(model.checkpoint))
    for streams, budget in zip(partition.rounds, partition.budgets, strict=True):
        picks = []
        for index, (name, stream) in enumerate(streams.items()):
            sampled = _sample_unlabeled(
                stream,
                partition.initial_frames + robot_labels[name],
                len(get_partition(range(multiple * budget), index, len(robot_labels))),
                rng,
            )
            robot_labels[name] += sampled
            picks += sampled
        if training_sets := [frames for frames in robot_labels.values() if frames]:
            seeds = rng.integers(2**31, size=len(training_sets)).tolist()
            model = model.average_models(
                (model.train(context.build_examples(frames), steps, robot_seed, lambda *_: None), len(frames))
                for frames, robot_seed in zip(training_sets, seeds, strict=True)
            )
        seen = sum(map(len, streams.values()))
        traffic = Traffic(
            seen=seen, messages=len(training_sets), message_bytes=len(training_sets) * model_bytes
        )
        run.points.append(
            _build_point(context, picks, run.labeled + picks, context.evaluate_model(model), traffic)
        )
        run.done = len(run.points) > len(partition.rounds)
        journal.write(run)


def _sample_unlabeled(
    frames: Sequence[int], labeled: Sequence[int], count: int, rng: np.random.Generator
) -> list[int]:
    return rng.permutation(sorted(set(frames) - set(labeled)))[:count].tolist()


def _build_point(
    context: ExperimentContext, picks: list[int], labeled: list[int], score: float, traffic: Traffic
) -> CurvePoint:
    return CurvePoint(
        picks=list(picks),
        labels=len(labeled),
        boxes=context.count_boxes(labeled),
        score=score,
        traffic=traffic,
    )
