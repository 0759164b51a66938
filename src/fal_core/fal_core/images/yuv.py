"""Converting V4L2's YUV layouts to BGR, with the BT.601 video range that cv_bridge also assumes."""

import cv2
import numpy as np

from fal_core.images.frames import FrameError
from fal_core.images.rows import get_packed_rows

# By encoding: the order of the components in each group of four bytes.
PACKED = {
    "uyvy": "uyvy",
    "yuv422": "uyvy",
    "yuyv": "yuyv",
    "yuv422_yuy2": "yuyv",
    "yuy2": "yuyv",
    "yvyu": "yvyu",
    "vyuy": "vyuy",
}
# By encoding: horizontal and vertical chroma subsampling, the chroma order, and whether it is interleaved.
PLANAR = {
    "nv12": (2, 2, "uv", True),
    "nv21": (2, 2, "vu", True),
    "nv16": (2, 1, "uv", True),
    "nv61": (2, 1, "vu", True),
    "nv24": (1, 1, "uv", True),
    "nv42": (1, 1, "vu", True),
    "i420": (2, 2, "uv", False),
    "yuv420": (2, 2, "uv", False),
    "yv12": (2, 2, "vu", False),
}
NAMES = [*PACKED, *PLANAR]

_GAINS = np.array([[1.164, 2.018, 0], [1.164, -0.391, -0.813], [1.164, 0, 1.596]])
_TO_BGR = np.column_stack([_GAINS, -_GAINS @ [16, 128, 128]])


def read_as_bgr(encoding: str, data: np.ndarray, width: int, height: int, step: int) -> np.ndarray:
    """Convert the flat uint8 `data`, whose rows are `step` bytes apart, to a (rows, width, 3) BGR image."""
    if encoding in PACKED:
        order, x_factor, y_factor = PACKED[encoding], 2, 1
        rows = get_packed_rows(data, 2 * width, height, step)
        luma = rows[:, order.index("y") :: 2]
        chroma = {component: rows[:, order.index(component) :: 4] for component in "uv"}
    else:
        x_factor, y_factor = PLANAR[encoding][:2]
        luma, chroma = _split_planes(encoding, data, width, height, step)
    if not all(plane.size for plane in chroma.values()):
        raise FrameError(f"a {encoding} image of width {width} is too narrow to have chroma samples")
    planes = [_resize_chroma(chroma[component], x_factor, y_factor, luma.shape) for component in "uv"]
    return cv2.transform(cv2.merge([luma, *planes]), _TO_BGR)


def _resize_chroma(plane: np.ndarray, x_factor: int, y_factor: int, shape: tuple[int, ...]) -> np.ndarray:
    upsampled = cv2.resize(plane, None, fx=x_factor, fy=y_factor, interpolation=cv2.INTER_NEAREST)
    cropped = upsampled[: shape[0], : shape[1]]
    return cv2.copyMakeBorder(cropped, 0, 0, 0, shape[1] - cropped.shape[1], cv2.BORDER_REPLICATE)


def _split_planes(
    encoding: str, data: np.ndarray, width: int, height: int, step: int
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    x_factor, y_factor, order, is_interleaved = PLANAR[encoding]

    def count_bytes(stride: int, rows: int) -> int:
        return stride * rows + 2 * -(-stride // x_factor) * -(-rows // y_factor)

    # Drivers disagree on `step` and `height`: some align the luma plane for the hardware, and some count
    # the chroma rows in the height. Each candidate layout is (stride, luma plane rows, image rows).
    luma_rows = height * x_factor * y_factor // (x_factor * y_factor + 2)
    layouts = [
        (step, height, height),
        (width, height, height),
        *((step, -(-height // block) * block, height) for block in (16, 32, 64)),
        (step, luma_rows, luma_rows),
    ]
    matching = [layout for layout in layouts if layout[0] >= width and count_bytes(*layout[:2]) == len(data)]
    if not matching and not (step >= width and len(data) > count_bytes(step, height)):
        raise FrameError(f"{len(data)} bytes are not a {width}x{height} {encoding} image with step {step}")
    stride, rows, height = (matching or layouts)[0]
    luma = data[: stride * rows].reshape(rows, stride)[:height, :width]
    chroma, chroma_rows = data[stride * rows : count_bytes(stride, rows)], -(-rows // y_factor)
    planes = (
        chroma.reshape(chroma_rows, -1, 2).transpose(2, 0, 1)
        if is_interleaved
        else chroma.reshape(2, chroma_rows, -1)
    )
    return luma, dict(zip(order, planes, strict=True))
