"""The ONNX graph of a detector, which OpenVINO and TensorRT run."""

from dataclasses import dataclass

INPUT_NAME = "pixels"  # (1, H, W, 3) RGB uint8, where H and W are any multiples of the stride
VARIANCE_PREFIX = "variance_"  # followed by an index; (1, C) channel variances of one embedded layer
# Each is followed by "_" and the index of a head level. The first is (1, H, W), the others are (1, H, W, C).
LEVEL_OUTPUTS = ("max_logit", "class_logits", "hidden", "box_bins")


@dataclass(frozen=True)
class Graph:
    """A serialized ONNX model, and its quantized copy if calibration produced an accurate one."""

    embedder: str  # the embedder version, which a robot cannot compute without the weights
    float_onnx: bytes
    int8_onnx: bytes = b""
    calibration_frames: int = 0  # 0 if calibration has not been tried
