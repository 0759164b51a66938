"""Compares each runtime with torch in fp32."""

import contextlib
import functools
import importlib.util
import logging
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from fal_core.embeddings.quantization import dequantize_vectors
from fal_core.fleet.pool import NEAR_DUPLICATE_DISTANCE
from fal_core.selection import facility_location
from fal_models.families.detector import Detector
from fal_models.families.ultralytics.inference_network import InferenceNetwork
from fal_models.inference import calibration, openvino_runtime, runtimes
from fal_models.inference.nvidia import runtime as nvidia_runtime
from fal_models.inference.nvidia import tensorrt_engine
from fal_models.inference.nvidia.runtime_switcher import RuntimeSwitcher
from fal_models.inference.openvino_runtime import OpenVinoRuntime
from fal_models.model import Model, load_inference_model, load_model
from support import shared
from support.frames import make_examples
from support.waiting import wait_until

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
needs_cpu = pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU takes precedence")

# On 60 frames, the few boxes that int8 reorders can move mAP50 by more than the tolerance of 0.01.
INT8_FRAME_COUNT = 300


def make_images(seed, count):
    return [example.read() for example in make_examples(seed, count)]


def load_with_runtime(model, runtime):
    detector = Detector(model.checkpoint)
    detector._runtime = runtime
    return Model(model.checkpoint, detector)


def create_torch_function(model, dtype=torch.float32):
    return functools.partial(nvidia_runtime.run_network, InferenceNetwork(model.checkpoint).to(dtype))


def load_with_torch(model, dtype=torch.float32):
    run = create_torch_function(model, dtype)
    return load_with_runtime(model, lambda pixels: contextlib.nullcontext(run(pixels)))


@pytest.fixture(scope="module")
def int8_model_path(scene_model, tmp_path_factory):
    def calibrate_model(directory):
        (directory / "model").write_bytes(
            scene_model.calibrate(make_images(0, calibration.FRAME_COUNT)).to_bytes()
        )

    return (
        shared.build_once(tmp_path_factory, f"int8_model_{sys.implementation.cache_tag}", calibrate_model)
        / "model"
    )


@functools.cache
def evaluate_with_torch(model, frame_count):
    reference, test_examples = load_with_torch(model), make_examples(1, frame_count)
    return reference, test_examples, reference.evaluate(test_examples).overall


def assert_matches_torch(model, reference_model, frame_count):
    reference, test_examples, expected_score = evaluate_with_torch(reference_model, frame_count)
    assert model.evaluate(test_examples).overall == pytest.approx(expected_score, abs=0.01)
    for example in test_examples[:10]:
        actual, expected = model.predict(example.read()), reference.predict(example.read())
        difference = dequantize_vectors(actual.vectors) - dequantize_vectors(expected.vectors)
        assert np.linalg.norm(difference) < NEAR_DUPLICATE_DISTANCE / 2
        assert actual.uncertainty == pytest.approx(expected.uncertainty, abs=0.1)


def test_openvino_f32_matches_torch_on_static_and_dynamic_shapes(scene_model, monkeypatch):
    monkeypatch.setattr(openvino_runtime, "MAX_STATIC_SHAPES", 1)
    reference = load_with_torch(scene_model)
    runtime = OpenVinoRuntime(InferenceNetwork(scene_model.checkpoint).to_onnx(), "f32")
    model = load_with_runtime(scene_model, runtime)
    for count in (1, 3, 2, 1):
        image = np.hstack(make_images(1, count))
        actual, expected = model.predict(image), reference.predict(image)
        np.testing.assert_allclose(actual.label, expected.label, atol=0.01)
        np.testing.assert_allclose(
            dequantize_vectors(actual.vectors), dequantize_vectors(expected.vectors), atol=0.003
        )
        assert actual.uncertainty == pytest.approx(expected.uncertainty, abs=1e-3)


def test_uncalibrated_runtime_matches_torch(scene_model):
    assert "int8" not in scene_model.runtime_name
    assert_matches_torch(scene_model, scene_model, INT8_FRAME_COUNT)


@needs_cpu
def test_calibrated_runtime_is_int8_and_matches_torch(scene_model, int8_model_path):
    model = load_inference_model(int8_model_path)
    assert (model.runtime_name, model.embedder) == ("OpenVINO in int8", scene_model.embedder)
    assert_matches_torch(model, scene_model, INT8_FRAME_COUNT)


@needs_cpu
def test_int8_and_float_picks_cover_the_frames_equally(scene_model, int8_model_path):
    images = make_images(2, 120)
    float_vectors, int8_vectors = (
        dequantize_vectors(b"".join(prediction.vectors for prediction in model.predict_all(images)))
        for model in (scene_model, load_inference_model(int8_model_path))
    )
    distances = np.linalg.norm(float_vectors[:, None] - float_vectors, axis=2)
    mixed_vectors = np.where(np.arange(len(images))[:, None] % 2, float_vectors, int8_vectors)
    expected, *actual = (
        distances[:, facility_location(vectors, 12)].min(axis=1).mean()
        for vectors in (float_vectors, int8_vectors, mixed_vectors)
    )
    assert actual == pytest.approx([expected] * 2, rel=0.03)


@needs_cpu
def test_arm_runs_the_float_graph(int8_model_path, monkeypatch):
    monkeypatch.setattr(runtimes.platform, "machine", lambda: "aarch64")
    assert load_inference_model(int8_model_path).runtime_name in ("OpenVINO in f32", "OpenVINO in bf16")


@needs_cpu
def test_int8_graph_survives_only_changes_that_keep_it_valid(int8_model_path):
    model = load_model(int8_model_path.read_bytes())
    renamed = load_model(model.with_classes([name.upper() for name in model.classes]).to_bytes())
    assert (renamed.runtime_name, renamed.classes[0]) == ("OpenVINO in int8", model.classes[0].upper())
    assert "int8" not in model.with_classes([*model.classes, "new"]).runtime_name
    resized = model.with_image_size(100)
    assert (resized.image_size, "int8" in resized.runtime_name) == (128, False)
    assert resized.embedder != model.embedder


@needs_cpu
@pytest.mark.parametrize("limit", [("MIN_AGREEMENT", 1.01), ("MIN_BOX_COUNT", 10_000)])
def test_unverified_int8_graph_is_discarded(scene_model, limit, monkeypatch):
    monkeypatch.setattr(calibration, *limit)
    assert "int8" not in scene_model.calibrate(make_images(0, calibration.MIN_FRAME_COUNT)).runtime_name


@needs_cpu
def test_failed_quantization_keeps_the_float_graph(scene_model, monkeypatch, caplog):
    monkeypatch.setattr("fal_models.inference.quantization.quantize_graph", lambda *_: b"not a graph")
    assert "int8" not in scene_model.calibrate(make_images(0, calibration.MIN_FRAME_COUNT)).runtime_name
    assert "quantization failed" in caplog.text


def test_calibration_needs_enough_frames(scene_model):
    assert scene_model.calibrate(make_images(0, calibration.MIN_FRAME_COUNT - 1)) is scene_model


def test_fp16_matches_torch(scene_model):
    assert_matches_torch(load_with_torch(scene_model, torch.float16), scene_model, 20)


def test_tensorrt_input_graph_matches_torch_on_openvino(scene_model):
    """OpenVINO runs the fp16 graph that TensorRT would build from, so that the test needs no GPU."""

    def iter_candidates(shape):
        graph = tensorrt_engine.specialize_graph(InferenceNetwork(scene_model.checkpoint).to_onnx(), shape)
        runtime = OpenVinoRuntime(graph, "f32")

        def run_graph(pixels):
            with runtime(pixels) as outputs:
                assert {output.dtype for output in outputs.values()} == {np.dtype(np.float16)}
                return {name: output.astype(np.float32) for name, output in outputs.items()}

        yield "ONNX", run_graph

    switcher = RuntimeSwitcher(("torch", create_torch_function(scene_model)), iter_candidates)
    assert_matches_torch(load_with_runtime(scene_model, switcher), scene_model, 20)
    assert switcher.name == "ONNX"


@needs_cuda
@pytest.mark.parametrize("name", ["a CUDA graph", "TensorRT"])
def test_nvidia_runtime_activates_and_matches_torch(scene_model, name, monkeypatch, caplog):
    if name == "TensorRT":
        pytest.importorskip("tensorrt")
        monkeypatch.setattr(nvidia_runtime, "SECONDS_BEFORE_ENGINE", 0)
    model, (image,) = load_model(scene_model.to_bytes()), make_images(1, 1)
    with caplog.at_level(logging.INFO):
        wait_until(lambda: model.predict(image) and (name in caplog.text or "failed" in caplog.text), 1200)
    assert model.runtime_name == f"{name} in fp16"
    assert_matches_torch(model, scene_model, 60)


def run_switcher(switcher, frame_count, size=4):
    values = []
    for _ in range(frame_count):
        with switcher(np.zeros((1, size, size, 3))) as outputs:
            values.append(float(outputs["value"][0]))
    return values


def make_constant_function(value):
    return lambda _: {"value": np.array([value])}


def test_switcher_adopts_ready_candidate_per_shape():
    switcher = RuntimeSwitcher(
        ("torch", make_constant_function(1.0)),
        lambda _: iter([None, ("faster", make_constant_function(1.01))]),
    )
    assert run_switcher(switcher, 3) == [1.0, 1.01, 1.01]
    assert switcher.name == "faster"
    assert run_switcher(switcher, 1, size=8) == [1.0]
    assert switcher.name == "torch"


@pytest.mark.parametrize(
    "run", [make_constant_function(1.2), make_constant_function(np.nan), lambda _: {}, lambda _: 1 / 0]
)
def test_switcher_rejects_incorrect_or_failing_candidate(run, caplog):
    assert run_switcher(
        RuntimeSwitcher(("torch", make_constant_function(1.0)), lambda _: iter([("faster", run)])), 2
    ) == [1.0, 1.0]
    assert "keeping the current runtime" in caplog.text


@pytest.mark.skipif(bool(importlib.util.find_spec("tensorrt")), reason="the build would succeed")
def test_failed_tensorrt_build_reports_cause(scene_model):
    build = tensorrt_engine.build_in_subprocess(
        InferenceNetwork(scene_model.checkpoint).to_onnx(), (1, 32, 32, 3)
    )
    with contextlib.closing(build), pytest.raises(RuntimeError, match="No module named 'tensorrt'"):
        wait_until(lambda: next(build))


def test_concurrent_predictions_match_sequential(scene_model):
    images = make_images(1, 40)
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(scene_model.predict, images)) == list(map(scene_model.predict, images))


@needs_cpu
def test_inference_imports_no_torch_and_no_telemetry(int8_model_path):
    code = """
import pathlib, sys, numpy
from fal_models.model import load_inference_model
load_inference_model(pathlib.Path(sys.argv[1])).predict(numpy.zeros((9, 9, 3), numpy.uint8))
sys.exit(", ".join({"torch", "onnx", "onnxruntime", "openvino_telemetry"} & set(sys.modules)) or 0)
"""
    result = subprocess.run([sys.executable, "-c", code, int8_model_path], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


CONCURRENT_FIRST_USE = """
import threading
from fal_models.inference.openvino_runtime import openvino

def convert_type():
    barrier.wait()
    openvino.Type.u8.to_dtype()

barrier = threading.Barrier(8)
for _ in range(8):
    threading.Thread(target=convert_type).start()
"""


def test_concurrent_first_inference_does_not_deadlock():
    """Each inference starts with this conversion."""
    assert subprocess.run([sys.executable, "-c", CONCURRENT_FIRST_USE], timeout=60).returncode == 0
