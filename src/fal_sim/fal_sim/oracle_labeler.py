"""Labels a fleet's queue from ground truth, through the same HTTP API as the web app."""

from collections.abc import Callable
from typing import Any

import httpx

from fal_cloud.monitoring.status import Report
from fal_core.annotations.labels import Label, to_api_fields

AUTHOR = "ground truth"


class OracleLabeler:
    """A client of the cloud at `url`, authenticated with the operator's `token`."""

    def __init__(self, url: str, token: str) -> None:
        headers = {"Authorization": f"Bearer {token}"}
        self._http = httpx.Client(base_url=f"{url}/api", headers=headers, timeout=120, trust_env=False)

    def get_status(self) -> Report:
        return self._send_request("GET", "status")

    def open_round(self, budget: int | None) -> None:
        """Open a selection round. A `budget` of None uses the fleet's `rounds.budget`."""
        self._send_request("POST", "rounds", {"budget": budget})

    def start_training(self) -> int:
        """Request a training job, and return its id."""
        return self._send_request("POST", "trainings")["id"]

    def label_queue(self, get_ground_truth: Callable[[str], Label | None], classes: list[str]) -> int:
        """Label each queued frame that has ground truth, and return the number of training frames labeled."""
        training_frame_count = 0
        while frame := self._send_request("POST", "queue/next"):
            if (label := get_ground_truth(frame["id"])) is not None:
                self._send_request(
                    "PUT", f"frames/{frame['id']}/label", to_api_fields(label, classes) | {"author": AUTHOR}
                )
                training_frame_count += frame["purpose"] == "train"
        return training_frame_count

    def _send_request(self, method: str, path: str, body: object = None) -> Any:
        response = self._http.request(method, path, json=body).raise_for_status()
        return response.json() if response.content else None
