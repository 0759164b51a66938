"""Model families, training and inference runtimes."""

import os

MAX_HUB_TIMEOUT_SECONDS = 1_000_000  # epoll takes 32-bit milliseconds, which overflow at 24.8 days

# A download sends no telemetry, and no request that the hub convert the model to safetensors.
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")

# By default, ONNX Runtime uploads telemetry from the moment that it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

# Hub mirrors recommend timeouts of decades, with which the hub's HTTP client raises OverflowError.
for _variable in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"):
    if (_value := os.environ.get(_variable, "")).isdecimal():
        os.environ[_variable] = str(min(int(_value), MAX_HUB_TIMEOUT_SECONDS))
