"""Ultralytics checkpoints of any architecture that give varied, confident boxes without training."""

import copy

import cv2
import numpy as np
import torch

from fal_models.families.ultralytics import network
from support.frames import make_examples

NAMES = ("car", "person", "sign")
CONFIDENT_CELL_FRACTION = 0.02


def build_ultralytics_model(yaml="yolov8n.yaml", names=NAMES, *, seed=0, images=None, **yaml_changes):
    """Return the module for `yaml`: a name such as "yolo26n-p2.yaml" or "yolo11n-seg.yaml", or a model dict.

    It is calibrated on BGR `images`, by default frames of the synthetic scene, so that about
    `CONFIDENT_CELL_FRACTION` of their cells have a confidence above 0.5.
    """
    from ultralytics.nn import tasks

    config = (tasks.yaml_model_load(yaml) if isinstance(yaml, str) else copy.deepcopy(yaml)) | yaml_changes
    task = tasks.guess_model_task(config)
    model_class = {"segment": tasks.SegmentationModel, "pose": tasks.PoseModel}.get(
        task, tasks.DetectionModel
    )
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(seed)
        model = model_class(config, ch=config.get("channels", 3), nc=len(names), verbose=False)
        frames = images or [example.read() for example in make_examples(seed, 4)]
        pixels = np.stack([cv2.resize(frame, (192, 128))[..., ::-1] for frame in frames])
        _calibrate_model(
            model, torch.from_numpy(pixels).permute(0, 3, 1, 2)[:, : model.yaml["channels"]] / 255
        )
    model.names, model.task = dict(enumerate(names)), task
    return model.eval()


def save_checkpoint(path, model, imgsz=160, **entries):
    """Write `model` as ultralytics does at the end of training, in fp16. `entries` override the file's."""
    import ultralytics

    train_arguments = {"task": getattr(model, "task", "detect"), "imgsz": imgsz}
    contents = {"epoch": -1, "model": copy.deepcopy(model).half(), "ema": None, "train_args": train_arguments}
    torch.save(contents | {"version": ultralytics.__version__} | entries, path)
    return path


def write_checkpoint(path, yaml="yolov8n.yaml", names=NAMES, imgsz=160, **options):
    """Write the `.pt` file `path` and return `path`. `options` are those of `build_ultralytics_model`."""
    return save_checkpoint(path, build_ultralytics_model(yaml, names, **options), imgsz)


def _calibrate_model(model, batch):
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            # Activations stay in their nearly linear range, so rounding errors do not grow with depth.
            layer.weight.uniform_(0.3, 0.6)
            layer.bias.uniform_(0.3, 1.0)
            layer.momentum = 1.0

    def calibrate_class_layer(layer, _, output):
        logits = output - output.mean((0, 2, 3), keepdim=True)
        scale = 1.5 / logits.std((0, 2, 3))
        offset = (logits * scale.view(-1, 1, 1)).amax(1).quantile(1 - CONFIDENT_CELL_FRACTION)
        layer.weight *= scale.view(-1, 1, 1, 1)
        layer.bias.copy_((layer.bias - output.mean((0, 2, 3))) * scale - offset)

    head, hooks = model.model[-1], []
    for name, branches in head.named_children():
        for branch in branches if name.endswith(("cv2", "cv3")) else []:
            if name.endswith("cv3"):
                hooks.append(branch[-1].register_forward_hook(calibrate_class_layer))
            elif head.reg_max > 1:  # boxes of a few cells, as with reg_max 1
                branch[-1].weight *= 4
                branch[-1].bias.copy_(-0.5 * (torch.arange(head.reg_max).repeat(4) - 2).abs())
    model.train()(batch)
    for hook in hooks:
        hook.remove()
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 0.03


def assert_same_outputs(checkpoint, reference, *, is_grayscale=False):
    """Assert that the network of `checkpoint` gives the outputs of the ultralytics module `reference`."""
    frame = cv2.resize(make_examples(7, 1)[0].read(), (192, 128))
    images = torch.from_numpy(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)).permute(2, 0, 1)[None] / 255
    reference_images = images
    if is_grayscale:
        gray = cv2.cvtColor(frame.astype(np.float32), cv2.COLOR_BGR2GRAY)
        reference_images = torch.from_numpy(gray)[None, None] / 255
    model = network.load_network(checkpoint).eval()
    with torch.no_grad():
        actual = model.model[-1](network.run_neck(model, network.run_backbone(model, images)))[0]
        expected = reference.float().eval()(reference_images)[0]
    expected = expected[0] if isinstance(expected, tuple) else expected  # a Segment head adds its prototypes
    assert expected[:, 4 : actual.shape[1]].std() > 0.001
    torch.testing.assert_close(actual[:, :4], expected[:, :4], rtol=0, atol=0.05)
    torch.testing.assert_close(actual[:, 4:], expected[:, 4 : actual.shape[1]], rtol=0, atol=1e-3)
