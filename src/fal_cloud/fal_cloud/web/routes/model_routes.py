"""Routes that list, release and export models."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

from fal_cloud.coordination.robots import MAX_ROBOTS
from fal_cloud.fleet import Fleet
from fal_cloud.models import model_files, registry
from fal_cloud.monitoring import status
from fal_cloud.web.routes.robot_routes import RowId
from fal_models.families.exporting import ExportFormat


class CanaryRequest(BaseModel):
    """The names of the robots that are to run the canary."""

    robots: list[str] = Field(max_length=MAX_ROBOTS)


def create_model_router(fleet: Fleet) -> APIRouter:
    """Return the routes under /api/models."""
    router = APIRouter(prefix="/api/models", tags=["models"])

    @router.get("")
    def list_models() -> JSONResponse:
        """Each model's id, label count, score and verdict, oldest first."""
        with fleet.store.read() as session:
            return JSONResponse({"models": status.list_model_summaries(session)})

    @router.get("/{model_id}")
    def get_model(model_id: RowId) -> JSONResponse:
        """One model, with its per-class scores and the gate's comparison."""
        with fleet.store.read() as session:
            return JSONResponse(status.get_model_report(session, model_id))

    @router.post("/{model_id}/promote", status_code=204)
    def promote_model(model_id: RowId, force: bool = False) -> None:
        """Releases the model to all robots."""
        with fleet.store.write() as session:
            registry.promote_model(session, model_id, force)

    @router.post("/{model_id}/canary", status_code=204)
    def start_canary(model_id: RowId, body: CanaryRequest, force: bool = False) -> None:
        """Releases the model to the given robots only, replacing any current canary."""
        with fleet.store.write() as session:
            registry.start_canary(session, model_id, body.robots, force)

    @router.post("/rollback", status_code=204)
    def rollback_release() -> None:
        """Ends the canary, or releases the previous model if there is no canary."""
        with fleet.store.write() as session:
            registry.rollback_release(session)

    @router.get("/{model_id}/export")
    def export_model(
        model_id: RowId, file_format: Annotated[ExportFormat, Query(alias="format")] = "pt"
    ) -> Response:
        """The model as a `.pt` or ONNX file that runs without fal."""
        return Response(
            model_files.export_model(fleet, model_id, file_format),
            headers={"Content-Disposition": f'attachment; filename="fal-model-{model_id}.{file_format}"'},
            media_type="application/octet-stream",
        )

    return router
