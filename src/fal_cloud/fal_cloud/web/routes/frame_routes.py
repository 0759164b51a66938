"""Routes that label, list and delete frames, and that edit classes."""

import time
from typing import Annotated, Any

from fastapi import APIRouter, Path, Query, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel

from fal_cloud.errors import NotFoundError
from fal_cloud.fleet import Fleet
from fal_cloud.frames import deletion, listing
from fal_cloud.labeling import classes, frame_labels, leases
from fal_cloud.store.queries import classes as class_queries
from fal_cloud.store.queries import labels as label_queries
from fal_cloud.web.routes.label_bodies import LabelBody

Holder = Annotated[str, Query(max_length=100, description="A string that is unique to the client")]


class ClassName(BaseModel):
    """The name of a new or renamed class."""

    name: str


def create_queue_router(fleet: Fleet) -> APIRouter:
    """Return the routes for leases, labels and classes."""
    router = APIRouter(prefix="/api", tags=["labeling"])

    @router.post("/queue/next", response_model=None)
    def lease_next_frame(holder: Holder = "") -> dict[str, Any] | Response:
        """Leases the highest-priority available frame for 10 minutes. The status is 204 if there is none."""
        with fleet.store.write() as session:
            frame = leases.acquire_next_lease(session, time.time(), holder)
            if frame is None:
                return Response(status_code=204)
            return listing.describe_frame(frame, None, class_queries.list_class_names(session))

    @router.put("/frames/{frame}/lease", status_code=204)
    def acquire_lease(frame: str, holder: Holder) -> None:
        """Starts or renews a lease. The status is 409 if the frame has another holder or is not queued."""
        with fleet.store.write() as session:
            leases.acquire_lease(session, frame, time.time(), holder)

    @router.delete("/frames/{frame}/lease", status_code=204)
    def release_lease(frame: str, holder: Holder) -> None:
        """Ends the lease, if `holder` holds it."""
        with fleet.store.write() as session:
            leases.release_lease(session, frame, time.time(), holder)

    @router.put("/frames/{frame}/label")
    def save_label(frame: str, body: LabelBody) -> dict[str, int]:
        """Saves or corrects the label, and returns its version."""
        with fleet.store.read() as session:
            class_ids = class_queries.get_class_ids_by_name(session)
        label, covered_ids = body.to_label(fleet.label_kind, class_ids), body.get_covered_ids(class_ids)
        with fleet.store.write() as session:
            version = frame_labels.save_label(session, frame, label, body.author, body.replaces, covered_ids)
        return {"version": version}

    @router.post("/frames/{frame}/skip", status_code=204)
    def skip_frame(frame: str) -> None:
        """Removes an unlabeled frame from the queue."""
        with fleet.store.write() as session:
            frame_labels.skip_frame(session, frame)

    @router.get("/classes")
    def list_classes() -> dict[str, Any]:
        """The classes, each with the number of training and validation labels that cover it."""
        with fleet.store.read() as session:
            return classes.get_coverage_report(session)

    @router.post("/classes", status_code=201)
    def add_class(body: ClassName) -> dict[str, int]:
        """Adds a class, and returns its id."""
        return {"id": classes.add_class(fleet, body.name)}

    @router.put("/classes/{class_id}", status_code=204)
    def rename_class(class_id: Annotated[int, Path(ge=0, lt=1 << 31)], body: ClassName) -> None:
        """Renames a class. Its former names remain valid in labels and imports."""
        with fleet.store.write() as session:
            classes.rename_class(session, class_id, body.name, fleet.label_kind)

    return router


def create_frame_router(fleet: Fleet) -> APIRouter:
    """Return the routes that read and delete frames."""
    router = APIRouter(prefix="/api", tags=["frames"])

    def read_jpeg(frame: str) -> bytes:
        with fleet.store.read() as session:
            file = fleet.get_frame_file(frame_labels.get_frame(session, frame).id)
        try:
            return file.read_bytes()
        except FileNotFoundError:
            raise NotFoundError(f"the file of frame {frame} is missing") from None

    @router.get("/frames")
    def list_frames(page: Annotated[listing.PageRequest, Query()]) -> JSONResponse:
        """One page of the frames that match the filter, newest first."""
        with fleet.store.read() as session:
            return JSONResponse(listing.list_frames(session, page))

    @router.get("/frames/{frame}")
    def get_frame(frame: str) -> dict[str, Any]:
        """The frame's metadata, and its label or pre-label."""
        with fleet.store.read() as session:
            row = frame_labels.get_frame(session, frame)
            label = label_queries.find_current_label(session, frame)
            return listing.describe_frame(row, label, class_queries.list_class_names(session))

    @router.get("/frames/{frame}/image")
    def get_image(frame: str) -> Response:
        """The stored JPEG."""
        return Response(read_jpeg(frame), media_type="image/jpeg")

    @router.get("/frames/{frame}/thumbnail")
    def get_thumbnail(frame: str) -> Response:
        """A JPEG of at most 320 pixels on each side."""
        return Response(listing.create_thumbnail(read_jpeg(frame)), media_type="image/jpeg")

    @router.delete("/frames/{frame}", status_code=204)
    def delete_frame(frame: str) -> None:
        """Permanently deletes the frame, with its labels and embedding."""
        deletion.delete_frame(fleet, frame)

    @router.post("/deletions")
    def delete_time_range(body: listing.TimeRange) -> dict[str, int]:
        """Permanently deletes the frames of a time range, from the cloud and from robot caches."""
        return {"deleted": deletion.delete_time_range(fleet, body.robot, body.since, body.until)}

    return router
