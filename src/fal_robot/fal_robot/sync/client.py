"""A robot's HTTP requests to its cloud."""

import contextlib
import json
import ssl
from collections.abc import Iterator
from http import HTTPStatus
from pathlib import Path
from typing import Any

import httpx

from fal_core.config.schema import CloudConnectionConfig, is_loopback
from fal_core.errors import InputError
from fal_core.fleet import protocol
from fal_robot.collection.cache_file import EncodedFrame
from fal_robot.sync.uplink import Uplink

TIMEOUT = httpx.Timeout(protocol.LONG_POLL_SECONDS + 15, connect=5)


class CloudError(Exception):
    """The cloud is unreachable (`status` is None), or responded with the HTTP error `status`."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class CloudClient:
    """Sends requests within the limits of `uplink`. A failed request raises `CloudError`."""

    def __init__(self, config: CloudConnectionConfig, uplink: Uplink | None = None) -> None:
        self.uplink = uplink or Uplink()
        self._url = config.url
        try:
            ssl_context = ssl.create_default_context(cadata=config.ca_certificate)
        except (ssl.SSLError, TypeError):
            raise InputError("cloud.ca_certificate is not the PEM text of a certificate") from None
        self._http = httpx.Client(
            base_url=config.url.rstrip("/") + "/api/robot",
            verify=ssl_context,
            timeout=TIMEOUT,
            limits=httpx.Limits(keepalive_expiry=60),
            trust_env=not is_loopback(httpx.URL(config.url).host),
        )
        self._http.headers.clear()  # the defaults would double the size of most requests
        self._http.headers["Authorization"] = f"Bearer {config.token}"

    def get_version(self) -> dict[str, Any]:
        """Return the cloud's `version` and `time`, and the name under which it knows this `robot`."""
        with self._send_request("GET", "version") as response:
            return json.loads(response.read())

    def send_sync(self, request: protocol.SyncRequest) -> protocol.SyncResponse:
        with self._send_request("POST", "sync", content=protocol.pack_body(request)) as response:
            return protocol.unpack_body(protocol.SyncResponse, response.read())

    def wait_for_changes(self, counters: protocol.ChangeCounters) -> protocol.ChangeCounters:
        """Long-poll until the cloud's counters differ from `counters`, or for `LONG_POLL_SECONDS`."""
        with self._send_request("GET", "news", params=counters.model_dump(exclude_defaults=True)) as response:
            return protocol.unpack_body(protocol.ChangeCounters, response.read())

    def fetch_fleet_sketch(self, round_id: int) -> bytes:
        """Return the serialized `FleetSketch` of an open round."""
        with self._send_request("GET", f"rounds/{round_id}/sketch") as response:
            return response.read()

    def upload_frame(self, frame_id: str, encoded: EncodedFrame) -> None:
        parameters = {"camera": encoded.camera, "stamp_ns": encoded.stamp_ns}
        with self._send_request(
            "PUT", f"frames/{frame_id}", params=parameters, content=encoded.jpeg
        ) as response:
            response.read()

    def download_model(self, release: protocol.Release, path: Path) -> None:
        """Write the model file of `release` to `path`. If `path` holds its first bytes, append the rest."""
        with path.open("ab") as file:
            if (offset := file.tell()) >= release.size:
                return
            headers = {"Range": f"bytes={offset}-"} if offset else {}
            with self._send_request("GET", f"models/{release.model}", headers=headers) as response:
                if response.status_code != HTTPStatus.PARTIAL_CONTENT:  # a proxy may ignore the range
                    file.truncate(file.seek(0))
                for chunk in response.iter_bytes():
                    file.write(chunk)
                    if file.tell() > release.size:
                        break

    @contextlib.contextmanager
    def _send_request(
        self, method: str, path: str, content: bytes = b"", **options: Any
    ) -> Iterator[httpx.Response]:
        if content:
            options |= {
                "content": self.uplink.iter_throttled_chunks(content),
                "headers": {"Content-Length": str(len(content))},
            }
        request = self._http.build_request(method, path, **options)
        lines = [
            method.encode() + b"  HTTP/1.1" + request.url.raw_path,
            *map(b": ".join, request.headers.raw),
            b"",
        ]
        size = sum(len(line) + 2 for line in lines) + len(content)
        self.uplink.reserve_bytes(size, is_frame=method == "PUT")
        try:
            with contextlib.closing(self._http.send(request, stream=True)) as response:
                if response.status_code == HTTPStatus.UNAUTHORIZED:
                    raise CloudError(
                        "the cloud does not know this robot's token, or has revoked it", response.status_code
                    )
                if not response.is_success:
                    reason = response.read()[:200].decode(errors="replace")
                    raise CloudError(
                        f"the cloud answered {response.status_code}: {reason}", response.status_code
                    )
                yield response
        except httpx.TransportError as error:
            if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout):
                self.uplink.release_bytes(size)
            raise CloudError(f"cannot reach the cloud at {self._url}: {error or 'timed out'}") from None
