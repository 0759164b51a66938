"""Applies a robot's report to the cloud's copy of its sketch, and builds the response."""

from fal_cloud.coordination import robots
from fal_cloud.fleet import Fleet
from fal_cloud.models import registry
from fal_cloud.store import Session
from fal_cloud.store.queries import deletions as deletion_queries
from fal_cloud.store.queries import requests as request_queries
from fal_cloud.store.queries import sketches as sketch_queries
from fal_cloud.store.queries.sketches import filter_unknown_frames
from fal_cloud.store.schema import RequestRow, RobotRow
from fal_core.config.schema import MAX_CAPTURES
from fal_core.errors import InputError
from fal_core.fleet import protocol

REPORTED_FIELDS = (
    *("model", "embedder", "frames_seen", "poor_frames", "stale", "on_graph", "holding", "problem"),
    *("cache_bytes", "frame_rate"),
)
MAX_REPORTS_PER_SECOND = 10  # for the whole fleet; more would leave rounds too little of the cloud's one core
CAPTURE_PRIORITY = 2.0  # above the priority of any frame that a round selects
CAPTURE_REASON = "captured on the robot, on request"


def handle_sync(
    fleet: Fleet, session: Session, name: str, sync: protocol.SyncRequest
) -> protocol.SyncResponse:
    """Apply the report of the robot `name`, and return its release, upload requests and erasures.

    A delta against another revision is not applied. The response's `revision` is then None, which makes
    the robot send its full sketch.
    """
    robot = session.get_one(RobotRow, name)
    is_applicable = sync.base is None or (sync.base, sync.embedder) == (robot.revision, robot.embedder)
    if is_applicable:
        _apply_report(session, robot, sync)
        _request_captured_frames(session, name, [frame_id.hex() for frame_id in sync.captured])
        session.flush()
    stored_ids = sketch_queries.list_stored_frame_ids(session, name)
    if stored_ids and sync.changed:
        deletion_queries.clear_deleted_embeddings(session, name)
    closed_round_id, erasure_id = sketch_queries.get_sync_counters(session)
    erasures = deletion_queries.list_pending_erasures(session, robot) if erasure_id > robot.erased else ()
    return protocol.SyncResponse(
        revision=robot.revision if is_applicable else None,
        release=registry.create_signed_release(session, name, fleet.key),
        requests=request_queries.list_requested_frame_ids(session, name),
        stored=stored_ids,
        closed_round=closed_round_id,
        erasures=[protocol.Erasure(row.id, row.since, row.until) for row in erasures],
        least_interval=robots.count_present_robots(session) / MAX_REPORTS_PER_SECOND,
    )


def _apply_report(session: Session, robot: RobotRow, sync: protocol.SyncRequest) -> None:
    robot.revision += 1
    for field in REPORTED_FIELDS:
        setattr(robot, field, getattr(sync, field))
    robot.erased = max(robot.erased, sync.erased)  # a restarted robot reports 0
    offered_ids: set[str] = set()
    if sync.base is None:  # offers outlive the sketch, since they replace the lost requests of their round
        offered_ids = sketch_queries.get_offered_frame_ids(session, robot.name)
        sketch_queries.delete_sketch(session, robot.name)
    if removed_ids := [frame_id.hex() for frame_id in sync.removed]:
        sketch_queries.delete_entries(session, robot.name, removed_ids)
        request_queries.mark_lost(session, robot.name, removed_ids)
    if not (rows := {row.id.hex(): _to_columns(robot.name, row) for row in sync.changed}):
        return

    cached_ids = sketch_queries.get_cached_frame_ids(session, robot.name)
    if len(cached_ids | rows.keys()) > protocol.MAX_SKETCH_ROWS:
        raise InputError(f"a sketch may have at most {protocol.MAX_SKETCH_ROWS} frames")
    if new_rows := [row for frame_id, row in rows.items() if frame_id not in cached_ids]:
        if not all("vectors" in row for row in new_rows):
            raise InputError("a frame that is new to the sketch needs its vectors")
        sketch_queries.insert_entries(session, new_rows)
    if updated_rows := [row for frame_id, row in rows.items() if frame_id in cached_ids]:
        sketch_queries.update_entries(session, updated_rows)
    if offered_ids:
        sketch_queries.mark_offered(session, robot.name, offered_ids)


def _request_captured_frames(session: Session, robot: str, frame_ids: list[str]) -> None:
    if not frame_ids:
        return
    request_queries.delete_lost_requests(session, frame_ids)
    remaining_quota = MAX_CAPTURES - request_queries.count_capture_requests(session, robot)
    session.add_all(
        RequestRow(
            frame=frame_id,
            robot=robot,
            purpose="train",
            priority=CAPTURE_PRIORITY,
            reason=CAPTURE_REASON,
            embedder="",
            vectors=b"",
        )
        for frame_id in sorted(filter_unknown_frames(session, frame_ids))[:remaining_quota]
    )


def _to_columns(robot: str, row: protocol.SketchRow) -> dict[str, object]:
    return {
        "robot": robot,
        "frame": row.id.hex(),
        "weight": row.weight,
        "uncertainty": row.uncertainty / protocol.UNCERTAINTY_STEPS,
        "sample_key": row.sample_key,
    } | ({"vectors": row.vectors} if row.vectors else {})
