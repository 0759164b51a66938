"""Sends queued frames to a project. They are leased to it, so that the web app does not offer them too."""

import time
from collections.abc import Collection

from fal_cloud.fleet import Fleet
from fal_cloud.labeling import exports
from fal_cloud.labeling.label_studio.client import PAGE_SIZE, split_into_pages
from fal_cloud.labeling.label_studio.project import enable_prelabels
from fal_cloud.labeling.label_studio.sync_state import FrameSyncState, hash_label
from fal_cloud.labeling.label_studio.task_index import TaskIndex, TasksByFrame
from fal_cloud.store.queries import frames as frame_queries
from fal_data.formats import ExportedFrame
from fal_data.formats.label_studio.config import LabelingInterface
from fal_data.formats.label_studio.tasks import MODEL_VERSION, build_prediction, build_task

LEASE_HOLDER = "Label Studio"
INDEFINITE_LEASE_EXPIRY = 2.0**35  # in Unix seconds, about a thousand years from now
BATCH_BYTES = 16 << 20


def set_leased_frames(fleet: Fleet, frame_ids: Collection[str]) -> None:
    """Lease exactly `frame_ids` to Label Studio, and release its other leases."""
    with fleet.store.write() as session:
        leased_ids = frame_queries.get_ids_leased_until(session, INDEFINITE_LEASE_EXPIRY)
        for page in split_into_pages(leased_ids.difference(frame_ids)):
            frame_queries.set_leases(session, page, "", 0.0)
        for page in split_into_pages(set(frame_ids) - leased_ids):
            frame_queries.set_leases(session, page, LEASE_HOLDER, INDEFINITE_LEASE_EXPIRY)


def refresh_prelabels(index: TaskIndex, unfinished: TasksByFrame, interface: LabelingInterface) -> int:
    """Replace the outdated pre-labels of the untouched tasks in `unfinished`, and return their count."""
    refreshed_count, are_prelabels_enabled = 0, False
    untouched_ids = (frame_id for frame_id, tasks in unfinished.items() if tasks[0].is_untouched)
    for page in split_into_pages(untouched_ids):
        with index.fleet.store.write() as session:
            rows = frame_queries.list_frames_by_priority(session, frame_ids=page)
            frames = {row.id: exports.prepare_export(index.fleet, row, row.id) for row in rows}
        for frame_id, frame in frames.items():
            if (digest := hash_label(frame.label)) != index.state.frames[frame_id].prelabel:
                prediction = build_prediction(frame, interface) if frame.label else None
                index.client.replace_prediction(unfinished[frame_id][0].id, MODEL_VERSION, prediction)
                if prediction and not are_prelabels_enabled:
                    enable_prelabels(index.client, index.state.project)
                    are_prelabels_enabled = True
                index.state.frames[frame_id].prelabel = digest
                refreshed_count += 1
    index.save_state()
    return refreshed_count


def push_frames(index: TaskIndex, interface: LabelingInterface, limit: int | None) -> int:
    """Create tasks for up to `limit` unleased frames by descending priority, and return their count."""
    pushed_count = 0
    while batch := _lease_batch(
        index.fleet, PAGE_SIZE if limit is None else min(PAGE_SIZE, limit - pushed_count)
    ):
        for frame in batch:
            index.state.frames.setdefault(frame.name, FrameSyncState()).prelabel = hash_label(frame.label)
        index.save_state()
        tasks = [build_task(frame, frame.name, interface) for frame in batch]
        index.client.add_tasks(index.state.project, tasks)
        pushed_count += len(batch)
    return pushed_count


def _lease_batch(fleet: Fleet, max_count: int) -> list[ExportedFrame]:
    now, batch, batch_bytes = time.time(), [], 0
    with fleet.store.write() as session:
        for row in frame_queries.list_frames_by_priority(
            session, state="queued", unleased_at=now, limit=max(max_count, 0)
        ):
            if batch_bytes < BATCH_BYTES:
                batch_bytes += row.size
                row.leased_by, row.leased_until = LEASE_HOLDER, INDEFINITE_LEASE_EXPIRY
                batch.append(exports.prepare_export(fleet, row, row.id))
    return batch
