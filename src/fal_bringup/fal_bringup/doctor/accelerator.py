"""The check of the inference runtime."""

import importlib
import importlib.util
from collections.abc import Callable
from pathlib import Path

import numpy as np

from fal_bringup.doctor.finding import Finding
from fal_models.inference.runtimes import has_nvidia_driver
from fal_models.model import load_inference_model
from fal_robot.sync.model_manager import TEST_FRAME_SHAPE, ModelManager

CHECK_NAME = "accelerator"
GPU_RUNTIME_KEYWORDS = ("CUDA", "TensorRT")
GPU_FIX = (
    "Run `deploy/install robot`, with a torch that was built for this driver or JetPack. A container needs"
    " `--runtime nvidia`, and a Jetson's user the groups video and render."
)
TENSORRT_FIX = "For more speed, install NVIDIA's `tensorrt` Python package, which JetPack has."
ROBOT_FIX = (
    "Install deploy/requirements/robot.txt, with a torch and a torchvision of one release. A detector on a"
    " CPU needs only cpu-robot.txt."
)
CLOUD_FIX = "Install deploy/requirements/cloud.txt, with a torch and a torchvision of one release."


def check_runtime(subject: str, runtime_name: str) -> Finding:
    """Report that the model `subject` runs on `runtime_name`, with a warning if a faster one is possible."""
    description = f"{subject} runs on {runtime_name}."
    if any(keyword in runtime_name for keyword in GPU_RUNTIME_KEYWORDS):
        if importlib.util.find_spec("tensorrt") is None:
            return Finding(CHECK_NAME, "warning", description, TENSORRT_FIX)
    elif has_nvidia_driver():
        description += " This machine has NVIDIA's driver, but the model uses the CPU."
        return Finding(CHECK_NAME, "warning", description, GPU_FIX)
    return Finding(CHECK_NAME, "ok", description)


def check_stored_release(models_directory: Path, cloud_public_key: str) -> Finding:
    """Load and run the model that a robot has stored in `models_directory`, as the robot does at startup."""
    models = ModelManager(models_directory, cloud_public_key)
    models.restore_release()
    if deployed := models.deployed:
        return check_runtime(f"The stored model {deployed.release.model}", deployed.model.runtime_name)
    if models.restore_problem:
        fix = f"The robot downloads a corrupt model again. For a library error: {ROBOT_FIX}"
        return Finding(CHECK_NAME, "failed", models.restore_problem, fix)
    return _report_errors(_check_without_model, ROBOT_FIX)


def check_fleet_model(fleet_directory: Path) -> Finding:
    """Check that torch can train, and run the newest model file in `fleet_directory`.

    The database names the deployed model, but opening it would apply migrations.
    """

    def run_check() -> Finding:
        _run_torch()
        if not (paths := list(fleet_directory.glob("model*/*.safetensors"))):  # stored, or cached from S3
            return _check_without_model()
        model = load_inference_model(max(paths, key=lambda path: path.stat().st_mtime))
        model.predict(np.zeros(TEST_FRAME_SHAPE, np.uint8))
        return check_runtime("The fleet's newest model", model.runtime_name)

    return _report_errors(run_check, CLOUD_FIX)


def check_libraries() -> Finding:
    """Check a machine that has neither a robot's config file nor a fleet."""
    return _report_errors(_check_without_model, ROBOT_FIX)


def _report_errors(run_check: Callable[[], Finding], fix: str) -> Finding:
    try:
        return run_check()
    except Exception as error:  # a broken native library can raise any exception
        return Finding(CHECK_NAME, "failed", f"A model cannot run: {error}", fix)


def _check_without_model() -> Finding:
    importlib.import_module("fal_models.inference.openvino_runtime")
    description = "No model is stored here yet, so none was run. OpenVINO loads."
    if has_nvidia_driver() and not (importlib.util.find_spec("torch") and _run_torch() == "cuda"):
        description += " This machine has NVIDIA's driver, but torch is missing or finds no GPU."
        return Finding(CHECK_NAME, "warning", description, GPU_FIX)
    return Finding(CHECK_NAME, "ok", description)


def _run_torch() -> str:
    """Return the type of torch's device. A build for another GPU or torch release fails only when used."""
    import torch
    import torchvision

    from fal_models.devices import select_device

    device = select_device()
    torch.nn.Conv2d(3, 4, 3, device=device)(torch.ones(1, 3, 8, 8, device=device))
    torchvision.ops.nms(torch.ones(1, 4, device=device), torch.ones(1, device=device), 0.5)
    return device.type
