import os
import runpy
import selectors
import socket

import pytest

import fal_models


@pytest.mark.parametrize("variable", ["HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"])
@pytest.mark.parametrize(
    ("value", "expected"), [("1500000000", "1000000"), ("300", "300"), ("", ""), (None, None)]
)
def test_import_caps_hub_timeouts(variable, value, expected, monkeypatch):
    monkeypatch.setattr(os, "environ", {} if value is None else {variable: value})
    runpy.run_path(fal_models.__file__)
    assert os.environ.get(variable) == expected


def test_max_hub_timeout_does_not_overflow_selector():
    reader, writer = socket.socketpair()
    with reader, writer, selectors.DefaultSelector() as selector:
        selector.register(writer, selectors.EVENT_WRITE)
        assert selector.select(fal_models.MAX_HUB_TIMEOUT_SECONDS)
