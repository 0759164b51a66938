"""Routes that robots call. `AuthMiddleware` sets `request.state.robot` to the robot's name."""

import time
from collections.abc import AsyncIterator, Callable
from typing import Annotated

from fastapi import APIRouter, Depends, Path, Query, Request, Response
from fastapi.responses import FileResponse, StreamingResponse

from fal_cloud.coordination import sketches
from fal_cloud.coordination.coordinator import Coordinator
from fal_cloud.fleet import Fleet
from fal_cloud.frames import uploads
from fal_cloud.models import registry
from fal_cloud.web.auth_middleware import ROBOT_PREFIX
from fal_cloud.web.change_notifier import ChangeNotifier
from fal_cloud.web.traffic_recorder import TrafficRecorder
from fal_core.errors import InputError
from fal_core.fleet import protocol
from fal_core.version import VERSION

MSGPACK = "application/msgpack"
CHUNK_BYTES = 1 << 16


async def _read_body(request: Request) -> bytes:
    return await request.body()


Body = Annotated[bytes, Depends(_read_body)]
RowId = Annotated[int, Path(ge=1, lt=1 << 31)]


async def _iter_chunks(data: bytes) -> AsyncIterator[bytes]:
    """Yield `data` in chunks, since a TLS connection retains a buffer as large as its largest write."""
    for start in range(0, len(data), CHUNK_BYTES):
        yield data[start : start + CHUNK_BYTES]


def create_robot_router(
    fleet: Fleet, coordinator: Coordinator, traffic: TrafficRecorder, is_stopping: Callable[[], bool]
) -> APIRouter:
    """Return the routes under `ROBOT_PREFIX`. Long polls end once `is_stopping` returns True."""
    router = APIRouter(prefix=ROBOT_PREFIX, tags=["robots"])
    notifier = ChangeNotifier(fleet.store, is_stopping)

    @router.get("/version")
    def get_version(request: Request) -> dict[str, str | float]:
        """The cloud's version and time, and the robot's name. It does not update the robot's last contact."""
        return {"version": VERSION, "robot": request.state.robot, "time": time.time()}

    @router.post("/sync")
    def handle_sync(request: Request, body: Body) -> Response:
        """Applies a `SyncRequest` and returns a `SyncResponse`, both in MessagePack."""
        try:
            sync_request = protocol.decompress_rows(protocol.unpack_body(protocol.SyncRequest, body))
        except ValueError as error:
            raise InputError(f"the sync request is malformed: {str(error)[:300]}") from None
        with traffic.begin_transaction() as session:
            response = sketches.handle_sync(fleet, session, request.state.robot, sync_request)
        return Response(protocol.pack_body(response), media_type=MSGPACK)

    @router.get("/news")
    async def wait_for_change(
        request: Request, known: Annotated[protocol.ChangeCounters, Query()]
    ) -> Response:
        """A long poll that returns the robot's change counters once they exceed those in the query."""
        return Response(
            protocol.pack_body(await notifier.wait_for_change(request.state.robot, known)), media_type=MSGPACK
        )

    @router.get("/rounds/{round_id}/sketch")
    def get_fleet_sketch(round_id: RowId) -> Response:
        """The round's fleet sketch, in MessagePack."""
        sketch = coordinator.get_fleet_sketch(round_id)
        return StreamingResponse(
            _iter_chunks(sketch), headers={"Content-Length": str(len(sketch))}, media_type=MSGPACK
        )

    @router.put("/frames/{frame}", status_code=204)
    def upload_frame(
        request: Request,
        frame: str,
        body: Body,
        camera: Annotated[str, Query(max_length=256)],
        stamp_ns: Annotated[int, Query(gt=-(1 << 63), lt=1 << 63)],
    ) -> None:
        """Stores a requested frame, whose JPEG is the request body."""
        traffic.flush()  # so that the status never counts a frame before its bytes
        uploads.receive_frame(fleet, request.state.robot, frame, body, camera, stamp_ns)

    @router.get("/models/{model_id}")
    def download_model(model_id: RowId) -> FileResponse:
        """The file of a model that has been released."""
        with fleet.store.read() as session:
            return FileResponse(fleet.get_model_path(registry.get_released_model(session, model_id)))

    return router
