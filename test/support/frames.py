"""Factories of frames, examples, embeddings and frame scores."""

import numpy as np

from fal_core.embeddings.quantization import DIMENSIONS, quantize_vectors
from fal_core.fleet.stream import FrameScore
from fal_core.images.frames import Frame
from fal_core.task import Example
from fal_sim.scene import World


def make_examples(world_seed, count):
    return [
        Example(lambda image=image: image, boxes) for image, boxes in World(world_seed).render_survey(count)
    ]


def make_scene_frames(world_seed, count):
    return [Frame(image) for image, _ in World(world_seed).render_survey(count)]


def make_noise_frame(seed, size=(48, 64)):
    return Frame(np.random.default_rng(seed).integers(0, 256, (*size, 3), np.uint8))


def make_vectors(seed, count=1):
    return quantize_vectors(np.random.default_rng(seed).normal(size=(count, DIMENSIONS)))


def make_scoring(seed, uncertainty=0.5, model=1, embedder="e1", count=1):
    return FrameScore(model, embedder, make_vectors(seed, count), uncertainty)
