import re
import struct
import sys
import tracemalloc
import zlib
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fal_core.images import encodings
from fal_core.images.frames import FrameError, LevelMapper
from fal_core.images.quality import classify_edges, detect_quality_issue, is_clearly_sharp
from fal_data.cameras import CameraDecoder, get_exclusion_reason
from support.bags import build_message, make_compressed_image, make_raw_image
from support.frames import make_scene_frames

BLOCKS = np.array([[(0, 0, 255), (0, 255, 0)], [(255, 0, 0), (40, 160, 220)]], np.uint8)
BGR = BLOCKS.repeat(24, axis=0).repeat(32, axis=1)  # BGR
RGB = BGR[..., ::-1]
GRAY = np.linspace(0, 255, 48 * 64).reshape(48, 64).astype(np.uint8)


def decode_image(content, **options):
    return CameraDecoder(**options).decode_message(build_message(content)).image


def assert_block_colors(image, tolerance=3):
    """Compare the block centers, because demosaicing and chroma subsampling blur the edges."""
    assert image.shape == BGR.shape
    np.testing.assert_allclose(image[12::24, 16::32], BLOCKS, atol=tolerance)


def make_bayer_mosaic(pattern):
    pixels = np.empty(BGR.shape[:2], np.uint8)
    for index, channel in enumerate(pattern):
        region = np.s_[index // 2 :: 2, index % 2 :: 2]
        pixels[region] = BGR[region][..., "bgr".index(channel)]
    return pixels


def make_yuv_planes(ffmpeg_format, image=BGR):
    """Convert `image` with FFmpeg, and return each plane as rows of bytes without padding."""
    frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image), "bgr24").reformat(format=ffmpeg_format)
    bytes_per_sample = [2] if len(frame.planes) == 1 else [1, 2] if len(frame.planes) == 2 else [1, 1, 1]
    return [
        np.frombuffer(plane, np.uint8).reshape(plane.height, -1)[:, : plane.width * count]
        for plane, count in zip(frame.planes, bytes_per_sample, strict=True)
    ]


def make_yuv_image(encoding, planes, image=BGR, **fields):
    data = np.concatenate([plane.ravel() for plane in planes])
    return make_raw_image(image, encoding, **{"data": data, "step": planes[0].shape[1]} | fields)


@pytest.mark.parametrize("pattern", ["rggb", "bggr", "gbrg", "grbg"])
def test_bayer_decodes_8_bit_16_bit_and_compressed(pattern):
    pixels_16_bit = make_bayer_mosaic(pattern).astype(np.uint16)
    assert_block_colors(decode_image(make_raw_image(make_bayer_mosaic(pattern), f"bayer_{pattern}8")), 0)
    assert_block_colors(decode_image(make_raw_image(pixels_16_bit * 257, f"bayer_{pattern}16")), 0)
    assert_block_colors(decode_image(make_raw_image(pixels_16_bit << 4, f"bayer_{pattern}16")), 1)
    assert_block_colors(
        decode_image(
            make_compressed_image(pixels_16_bit * 257, f"bayer_{pattern}16; png compressed ", ".png")
        ),
        0,
    )
    frame = CameraDecoder().decode_message(
        build_message(
            make_compressed_image(make_bayer_mosaic(pattern), f"bayer_{pattern}8; jpeg compressed ")
        )
    )
    assert_block_colors(frame.image, 6)
    assert_block_colors(cv2.imdecode(np.frombuffer(frame.jpeg, np.uint8), cv2.IMREAD_COLOR), 8)


@pytest.mark.parametrize(
    ("encoding", "ffmpeg_format"),
    [
        *[(name, "uyvy422") for name in ("yuv422", "uyvy")],
        *[(name, "yuyv422") for name in ("yuv422_yuy2", "yuyv", "YUYV")],
        *[(name, name) for name in ("nv12", "nv21", "nv16", "nv24", "nv42")],
        ("yvyu", "yvyu422"),
        ("i420", "yuv420p"),
    ],
)
def test_yuv_matches_ffmpeg_input(encoding, ffmpeg_format):
    assert_block_colors(decode_image(make_yuv_image(encoding, make_yuv_planes(ffmpeg_format))))


def test_nv12_driver_variants():
    planes = make_yuv_planes("nv12")
    padded = [np.pad(plane, ((0, 0), (0, 64))) for plane in planes]
    aligned = [np.pad(planes[0], ((0, 16), (0, 0))), np.pad(planes[1], ((0, 8), (0, 0)))]
    for content in (
        make_yuv_image("nv12", padded),
        make_yuv_image("nv12", aligned),
        make_yuv_image("nv12", planes, height=72),
        make_yuv_image("nv12", planes, step=96),
        make_yuv_image("nv12", planes, step=0),
    ):
        assert_block_colors(decode_image(content))
    odd = BGR[:47, :63]
    assert decode_image(make_yuv_image("nv12", make_yuv_planes("nv12", odd), odd)).shape == odd.shape


@pytest.mark.parametrize(
    ("encoding", "pixels"),
    [
        ("rgb8", RGB),
        ("bgr8", BGR),
        ("8UC3", BGR),
        ("rgba8", np.dstack([RGB, GRAY])),
        ("bgra8", np.dstack([BGR, GRAY])),
        ("8UC4", np.dstack([BGR, GRAY])),
        ("rgb16", RGB * np.uint16(257)),
        ("bgra16", np.dstack([BGR, GRAY]) * np.uint16(257)),
    ],
)
def test_color_encodings_decode_to_bgr(encoding, pixels):
    np.testing.assert_array_equal(decode_image(make_raw_image(pixels, encoding)), BGR)


def test_sensor_msgs_encodings_are_supported_except_two_channel():
    pytest.importorskip("sensor_msgs")
    header = next(Path(sys.prefix, "include").rglob("image_encodings.hpp")).read_text()
    defined = {name.lower() for name in re.findall(r'^const char \w+\[\] = "(\w+)";', header, re.MULTILINE)}
    assert len(defined) > 50
    assert defined - set(encodings.NAMES) == {name for name in defined if name.endswith("c2")}


def test_encoding_override_replaces_declared_encoding():
    assert_block_colors(
        decode_image(make_raw_image(make_bayer_mosaic("grbg"), "mono8"), encoding="bayer_grbg8")
    )
    assert_block_colors(decode_image(make_raw_image(BGR, "rgb8"), encoding="bgr8"))
    assert_block_colors(decode_image(make_compressed_image(RGB, "jpeg"), encoding="rgb8"))
    two_channel = make_yuv_image("8UC2", make_yuv_planes("yuyv422"))
    assert_block_colors(decode_image(two_channel, encoding="yuyv"))
    with pytest.raises(FrameError, match="set the camera's encoding"):
        decode_image(two_channel)


@given(st.integers(1, 9), st.integers(1, 9), st.integers(0, 7), st.sampled_from("<>"), st.booleans())
def test_size_padding_and_byte_order_do_not_change_pixels(height, width, padding, order, is_color):
    image = np.random.default_rng(0).integers(0, 256, (height, width, 3 if is_color else 1), np.uint8)
    rows = (image * np.uint16(256)).astype(f"{order}u2").reshape(height, -1).view(np.uint8)
    padded = np.pad(rows, ((0, 0), (0, padding)), constant_values=255)
    content = make_raw_image(
        padded, "bgr16" if is_color else "mono16", width=width, is_bigendian=int(order == ">")
    )
    decoded = decode_image(content, levels=LevelMapper((0, 255 * 256)))
    np.testing.assert_array_equal(decoded, np.broadcast_to(image, (height, width, 3)))


@pytest.mark.parametrize("step", [0, 64, 64 * 48 * 3])
def test_wrong_step_on_packed_data_is_corrected(step):
    np.testing.assert_array_equal(decode_image(make_raw_image(BGR, "bgr8", step=step)), BGR)


@pytest.mark.parametrize("bits", [10, 12, 14, 16])
def test_mono16_levels_fit_bit_depth_and_stay_fixed(bits):
    decoder, pixels_16_bit = CameraDecoder(), GRAY.astype(np.uint16) << (bits - 8)
    pixels_16_bit[0, 0] = 65535  # some cameras embed a frame counter
    bright, dim = (
        decoder.decode_message(build_message(make_raw_image(pixels, "mono16")))
        for pixels in (pixels_16_bit, pixels_16_bit // 8)
    )
    np.testing.assert_allclose(bright.image[1:, :, 0], GRAY[1:], atol=1)
    np.testing.assert_allclose(dim.image[1:, :, 0], GRAY[1:] / 8, atol=1)
    np.testing.assert_allclose(
        cv2.imdecode(np.frombuffer(dim.jpeg, np.uint8), 0)[9:], dim.image[9:, :, 0], atol=3
    )


@pytest.mark.parametrize(
    ("image_format", "pixels", "extension"),
    [
        ("jpg", BGR, ".jpg"),
        ("", BGR, ".jpg"),
        ("jpeg", BGR, ".png"),
        ("rgb8; jpeg compressed bgr8", BGR, ".jpg"),
        ("yuv422_yuy2; jpeg compressed bgr8", BGR, ".jpg"),
        ("bayer_rggb8; jpeg compressed bgr8", BGR, ".jpg"),
        ("bgr8; jpeg compressed rgb8", RGB, ".jpg"),
        ("rgb16; png compressed bgr16", BGR * np.uint16(257), ".png"),
        ("rgb8; tiff compressed ", RGB, ".tiff"),
        ("bgr8; tiff compressed ", BGR, ".tiff"),
    ],
)
def test_codec_is_detected_from_data_and_encoding_from_format(image_format, pixels, extension):
    frame = CameraDecoder().decode_message(
        build_message(make_compressed_image(pixels, image_format, extension))
    )
    assert_block_colors(frame.image)
    assert_block_colors(cv2.imdecode(np.frombuffer(frame.jpeg, np.uint8), cv2.IMREAD_COLOR), 4)


@pytest.mark.parametrize("image_format", ["mono8; jpeg compressed ", "bayer_rggb8; jpeg compressed mono8"])
def test_gray_jpeg_stays_gray_and_is_not_reencoded(image_format):
    content = make_compressed_image(GRAY, image_format)
    frame = CameraDecoder().decode_message(build_message(content))
    np.testing.assert_allclose(frame.image, np.dstack([GRAY] * 3), atol=2)
    assert frame.jpeg == content[1]["data"].tobytes()


def make_compressed_bytes(image_format, data):
    return "sensor_msgs/msg/CompressedImage", {"format": image_format, "data": np.frombuffer(data, np.uint8)}


def test_zstd_transport():
    data = struct.pack("<IIBII", 48, 64, 0, 192, 4) + b"rgb8" + zlib.compress(RGB.tobytes())
    np.testing.assert_array_equal(decode_image(make_compressed_bytes("zstd", data)), BGR)


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (
            make_compressed_bytes("16UC1; compressedDepth png", b"\0" * 40),
            "compressedDepth; republish it raw",
        ),
        (make_raw_image(GRAY.astype(np.float32), "32FC1"), "such as depth; give levels"),
        (make_compressed_bytes("h264", b"\0\0\0\1\x67"), "video packets; republish it as images"),
    ],
)
def test_non_image_topic_is_excluded_with_actionable_error(content, expected_message):
    assert get_exclusion_reason("/camera", content[1].get("format") or content[1]["encoding"])
    with pytest.raises(FrameError, match=expected_message):
        decode_image(content)


def test_depth_decodes_with_explicit_levels():
    depth = np.array([[np.nan, 1, 2, 3, np.inf]], np.float32)
    assert decode_image(make_raw_image(depth, "32FC1"), levels=LevelMapper((1, 3)))[0, :, 0].tolist() == [
        0,
        0,
        128,
        255,
        255,
    ]


@given(
    st.sampled_from(encodings.NAMES),
    st.integers(0, 9),
    st.integers(0, 9),
    st.integers(0, 40),
    st.integers(0, 300),
)
def test_arbitrary_raw_message_decodes_or_raises_frame_error(encoding, height, width, step, size):
    content = make_raw_image(
        GRAY, encoding, height=height, width=width, step=step, data=np.ones(size, np.uint8)
    )
    try:
        image = decode_image(content)
    except FrameError:
        return
    assert (image.dtype, image.shape[1:]) == (np.uint8, (width, 3))


@pytest.mark.parametrize("extension", [".jpg", ".png"])
@pytest.mark.parametrize("kept_fraction", [0, 0.1, 0.5, 0.9])
def test_truncated_image_is_rejected(extension, kept_fraction):
    data = cv2.imencode(extension, make_scene_frames(0, 1)[0].image)[1].tobytes()
    with pytest.raises(FrameError, match="corrupt"):
        decode_image(make_compressed_bytes("jpeg", data[: int(kept_fraction * len(data))]))


@pytest.mark.parametrize("side", [9_000, 30_000])
def test_oversized_frame_is_rejected_before_decoding(side):
    jpeg = (
        cv2.imencode(".jpg", BGR)[1]
        .tobytes()
        .replace(struct.pack(">HH", 48, 64), struct.pack(">HH", side, side), 1)
    )
    zstd_data = struct.pack("<IIBII", side, side, 0, side, 5) + b"mono8" + zlib.compress(bytes(10**6))
    tracemalloc.start()
    for content in (
        make_compressed_bytes("jpeg", jpeg),
        make_compressed_bytes("zstd", zstd_data),
        make_raw_image(GRAY, "mono8", height=side, width=side),
    ):
        with pytest.raises(FrameError, match="over the limit of 64,000,000 pixels"):
            decode_image(content)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 10**7


def add_noise(image, sigma):
    return np.random.default_rng(0).normal(image, sigma).clip(0, 255).astype(np.uint8)


def test_quality_check_flags_blank_and_blurred_but_not_dim_frames(assets):
    for path in sorted(assets.glob("data/*/images/val/*.jpg"))[::40]:
        image = cv2.imread(str(path))
        assert detect_quality_issue(image) == detect_quality_issue(add_noise(image * 0.2, 2)) == ""
        assert (
            detect_quality_issue(image * 0)
            == detect_quality_issue(image | 255)
            == detect_quality_issue(add_noise(image * 0 + 15, 6))
            == "blank"
        )
        assert (
            detect_quality_issue(add_noise(cv2.GaussianBlur(image, (0, 0), 8), 3))
            == detect_quality_issue(cv2.blur(image, (51, 1)))
            == "blurred"
        )


def test_fast_quality_check_accepts_real_frames_and_no_low_quality_frame(assets):
    rng, accepted_count = np.random.default_rng(1), 0
    for path in sorted(assets.glob("data/*/images/val/*.jpg"))[::40]:
        image = cv2.imread(str(path))
        assert is_clearly_sharp(image)
        for kernel_size in rng.choice([1, 3, 7, 15, 41], (3, 2)).tolist():
            degraded = add_noise(
                cv2.blur(image, kernel_size) * rng.choice([1, 0.3, 0.05]), rng.uniform(0, 10)
            )
            if is_clearly_sharp(degraded):
                accepted_count += 1
                assert classify_edges(degraded) == ""
    assert accepted_count


def test_quality_check_accepts_small_object_on_plain_background():
    sky = np.full((480, 640, 3), 200, np.uint8)
    sky[100:110, 300:312] = 40
    assert detect_quality_issue(sky) == ""
