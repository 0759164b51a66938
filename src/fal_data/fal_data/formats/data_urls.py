"""Data URLs that contain a frame's JPEG and its id.

Label Studio's COCO and YOLO exports name an image by the text after the last slash of its URL. A slash and a
frame id are valid base64, and decoders ignore bytes after the end of a JPEG, so the id is appended there.
"""

import base64
import re

from fal_core.images.frames import ID_BYTES

# The digit is the number of zero bytes that pad the JPEG. Base64's own padding is valid only at the end.
SUFFIX_PATTERN = re.compile(rf"id([012])/([0-9a-f]{{{2 * ID_BYTES}}})")
SUFFIX_LENGTH = len("id0/") + 2 * ID_BYTES


def encode_data_url(jpeg: bytes, frame_id: str) -> str:
    """Return a data URL of `jpeg` that ends in a slash and `frame_id`."""
    padding = -len(jpeg) % 3
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg + bytes(padding)).decode()}id{padding}/{frame_id}"


def get_image_name(url: str) -> str:
    """Return `FRAME_ID.jpg` for a URL from `encode_data_url`, and a placeholder for any other data URL."""
    suffix = SUFFIX_PATTERN.fullmatch(url[-SUFFIX_LENGTH:])
    return f"{suffix[2]}.jpg" if suffix else "an embedded image"


def decode_data_url(url: str) -> bytes:
    """Return the encoded image in `url`, or empty bytes if `url` is not a valid data URL."""
    if not url.startswith("data:"):
        return b""
    suffix = SUFFIX_PATTERN.fullmatch(url[-SUFFIX_LENGTH:])
    try:
        content = base64.b64decode(url[url.find(",") + 1 : -SUFFIX_LENGTH if suffix else None])
    except ValueError:
        return b""
    return content[: len(content) - int(suffix[1])] if suffix else content
