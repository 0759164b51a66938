"""Lists the fleet's tasks in a project, and deletes the obsolete ones."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import timedelta

from fal_cloud.fleet import Fleet
from fal_cloud.labeling.label_studio.client import Client, TaskSummary, build_filter, split_into_pages
from fal_cloud.labeling.label_studio.sync_state import FrameSyncState, SyncState
from fal_cloud.store.queries import deletions as deletion_queries
from fal_cloud.store.queries import frames as frame_queries

OVERLAP = timedelta(minutes=10)  # a change may be timestamped before a listing but committed after it

TasksByFrame = dict[str, list[TaskSummary]]


@dataclass
class TaskIndex:
    """The fleet's tasks during one sync. It keeps `state` consistent with the project."""

    fleet: Fleet
    client: Client
    state: SyncState
    removed_count: int = 0

    def save_state(self) -> None:
        """Write `state` to the fleet directory."""
        self.state.save(self.fleet.directory)

    def fetch_active_tasks(self) -> TasksByFrame:
        """Return the tasks that are unannotated, changed or rejected, by frame id.

        Tasks of permanently deleted frames are deleted, since they embed the image.
        """
        with self.fleet.store.read() as session:
            states = frame_queries.get_frame_states(session)
            deleted_ids = deletion_queries.get_deleted_ids(session)
        tasks = {task.id: task for task in self._list_open_or_changed_tasks()}
        # A frame's label depends on all its tasks, if it has several.
        affected_ids = {task.frame_id for task in tasks.values()} | deleted_ids
        watched = [
            frame_state
            for frame_id, frame_state in self.state.frames.items()
            if frame_id in affected_ids or states.get(frame_id) == "queued" or frame_state.is_unread
        ]
        unlisted_ids = {task_id for frame_state in watched for task_id in frame_state.tasks} - tasks.keys()
        for page in split_into_pages(sorted(unlisted_ids)):
            tasks |= {task.id: task for task in self.client.list_tasks(self.state.project, task_ids=page)}
        for frame_state in watched:
            frame_state.tasks = {
                task_id: updated_at for task_id, updated_at in frame_state.tasks.items() if task_id in tasks
            }

        tasks_by_frame = defaultdict(list)
        for task in tasks.values():
            self.state.newest = max(task.updated_at, self.state.newest or task.updated_at)
            if task.frame_id and (task.frame_id in states or task.frame_id in deleted_ids):
                tasks_by_frame[task.frame_id].append(task)
                frame_state = self.state.frames.setdefault(task.frame_id, FrameSyncState())
                if frame_state.tasks.get(task.id) != task.updated_at:
                    frame_state.tasks[task.id] = None
        obsolete_ids = deleted_ids & self.state.frames.keys()
        self.delete_tasks([task for frame_id in obsolete_ids for task in tasks_by_frame.pop(frame_id, [])])
        for frame_id in obsolete_ids:
            del self.state.frames[frame_id]
        return tasks_by_frame

    def _list_open_or_changed_tasks(self) -> Iterable[TaskSummary]:
        project_id = self.state.project
        if self.state.newest is None:
            return self.client.list_tasks(project_id)
        is_recent = build_filter("updated_at", "greater", self.state.newest - OVERLAP)
        return [
            *self.client.list_tasks(project_id, build_filter("total_annotations", "equal", 0)),
            *self.client.list_tasks(project_id, build_filter("total_annotations", "greater", 0), is_recent),
        ]

    def prune_tasks(self, tasks_by_frame: TasksByFrame) -> TasksByFrame:
        """Delete untouched tasks whose frame was finished elsewhere or has another task.

        Returns the remaining tasks of each frame that is still queued.
        """
        with self.fleet.store.read() as session:
            queued_ids = frame_queries.get_frame_ids(session, "queued")
        unfinished, obsolete = {}, []
        for frame_id, tasks in tasks_by_frame.items():
            # A frame that was skipped in Label Studio and then requeued needs a new task.
            open_tasks = [task for task in tasks if not task.is_skipped]
            open_tasks.sort(key=lambda task: (task.is_untouched, task.id))
            # A user who deleted their annotation may be about to submit another.
            keep_count = 1 if frame_id in queued_ids or self.state.frames[frame_id].was_labeled else 0
            redundant = [task for task in open_tasks[keep_count:] if task.is_untouched]
            obsolete += redundant
            if frame_id in queued_ids and open_tasks:
                unfinished[frame_id] = [task for task in open_tasks if task not in redundant]
        self.delete_tasks(obsolete)
        return unfinished

    def delete_tasks(self, tasks: list[TaskSummary]) -> None:
        """Delete `tasks` from the project and from `state`, and save the state."""
        for task in tasks:
            self.client.delete_task(task.id)
            del self.state.frames[task.frame_id or ""].tasks[task.id]
            self.removed_count += 1
        self.save_state()
