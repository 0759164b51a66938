"""Routes that monitor the fleet, and that start rounds and training runs."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import BaseModel, Field

from fal_cloud.coordination.coordinator import Coordinator
from fal_cloud.fleet import Fleet
from fal_cloud.frames import embedding_map
from fal_cloud.monitoring import prometheus, status
from fal_cloud.training import jobs
from fal_core.config.schema import MAX_BUDGET


class RoundRequest(BaseModel):
    """`budget` is a number of frames, and defaults to the config's `rounds.budget`."""

    budget: int | None = Field(None, ge=1, le=MAX_BUDGET)


def create_fleet_router(fleet: Fleet, coordinator: Coordinator) -> APIRouter:
    """Return the routes for status, metrics, rounds and training runs."""
    router = APIRouter(tags=["fleet"])

    def get_live_status() -> status.Report:
        budget = fleet.config.rounds.budget
        return {"label_kind": fleet.label_kind, "budget": budget, "round": coordinator.get_round_progress()}

    @router.get("/api/status")
    def get_status() -> JSONResponse:
        """The output of `fal status --json`, plus the label kind, the budget and the current round."""
        return JSONResponse(status.get_fleet_status(fleet) | get_live_status())

    @router.get("/api/summary")
    def get_summary() -> JSONResponse:
        """The status without its lists of robots, rounds and models. Cheap enough to poll."""
        with fleet.store.read() as session:
            return JSONResponse(status.get_summary(fleet, session) | get_live_status())

    @router.get("/api/robots")
    def list_robots() -> JSONResponse:
        """The state and counters of each robot."""
        with fleet.store.read() as session:
            return JSONResponse({"robots": status.list_robot_reports(session)})

    @router.get("/api/rounds")
    def list_rounds(last: Annotated[int, Query(ge=1, lt=1 << 31)] = 100) -> JSONResponse:
        """The `last` most recent rounds, oldest first."""
        with fleet.store.read() as session:
            return JSONResponse({"rounds": status.list_round_reports(session, last)})

    @router.get("/api/map")
    def get_embedding_map() -> JSONResponse:
        """A sample of labeled, queued and unseen frames, each with an `x` and a `y` from 0 to 1."""
        with fleet.store.read() as session:
            return JSONResponse({"points": embedding_map.compute_points(session)})

    @router.get("/metrics")
    def get_metrics() -> Response:
        """Metrics in the Prometheus text format."""
        return Response(prometheus.render_metrics(fleet), media_type=CONTENT_TYPE_LATEST)

    @router.post("/api/rounds", status_code=202)
    def request_round(body: RoundRequest | None = None) -> None:
        """Requests a round, which the coordinator opens asynchronously."""
        coordinator.request_round(body.budget if body else None)

    @router.post("/api/trainings", status_code=202)
    def request_training() -> dict[str, int]:
        """Queues a training run, and returns its id."""
        with fleet.store.write() as session:
            return {"id": jobs.request_training(session).id}

    return router
