"""Detection with ultralytics' YOLO networks and losses."""

import importlib
import os

# Imported first, because ultralytics sets OMP_NUM_THREADS=1, which would limit torch to one thread.
import torch  # noqa: F401
from PIL import Image

# By default, ultralytics probes DNS, installs packages at run time and prints to stdout.
os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false")

_open_image, _has_thread_limit = Image.open, bool(os.environ.get("OMP_NUM_THREADS"))
importlib.import_module("ultralytics")
# It patches Image.open, and the patched function raises ImportError for a corrupt image.
Image.open = _open_image
if not _has_thread_limit:
    os.environ.pop("OMP_NUM_THREADS", None)  # it would also limit OpenVINO and child processes
