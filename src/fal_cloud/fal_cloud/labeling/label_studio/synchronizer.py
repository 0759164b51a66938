"""Synchronizes a fleet's queue with a Label Studio project.

Each step can be interrupted and repeated: a task records its frame id, so no frame is sent twice.
"""

from dataclasses import dataclass

from fal_cloud.fleet import Fleet
from fal_cloud.labeling.imports import ImportResult
from fal_cloud.labeling.label_studio import sync_state
from fal_cloud.labeling.label_studio.client import Client, parse_project_url
from fal_cloud.labeling.label_studio.project import find_or_create_project, prepare_project
from fal_cloud.labeling.label_studio.pull import pull_annotations
from fal_cloud.labeling.label_studio.push import push_frames, refresh_prelabels, set_leased_frames
from fal_cloud.labeling.label_studio.task_index import TaskIndex
from fal_core.errors import InputError
from fal_core.utils.files import acquire_lock
from fal_data.formats.label_studio.config import CONTROLS


@dataclass
class SyncResult:
    """The outcome of a sync. `removed` counts tasks, and the other counts are of frames."""

    project_url: str
    imported: ImportResult
    removed: int
    unfinished: int
    pushed: int = 0
    refreshed: int = 0


class Synchronizer:
    """Holds the fleet's sync lock for its lifetime.

    `address` is the URL of a server or a project, and `project` is an id or a title. Both default to those of
    the previous sync. `plain_http` allows unencrypted HTTP to a host other than loopback.
    """

    def __init__(
        self, fleet: Fleet, token: str, address: str | None, project: str | None, plain_http: bool
    ) -> None:
        if fleet.label_kind not in CONTROLS:
            raise InputError(f"a {fleet.task} fleet cannot sync with Label Studio; export its masks instead")
        self._fleet, self._lock = fleet, acquire_lock(fleet.directory, "label-studio-sync")
        saved_state = sync_state.load_state(fleet.directory)
        if address is not None:
            url, project_in_url = parse_project_url(address, plain_http)
            project = project or project_in_url
        elif saved_state:
            url = saved_state.url
        else:
            raise InputError("this fleet has no Label Studio project yet; pass --url")
        self._client = Client(url, token)
        # On another server, the same id refers to an unrelated project.
        saved_state = saved_state if saved_state and saved_state.url == url else None
        project_id = (
            saved_state.project
            if saved_state and project is None
            else find_or_create_project(fleet, self._client, project)
        )
        self._state = (
            saved_state
            if saved_state and saved_state.project == project_id
            else sync_state.SyncState(url=url, project=project_id)
        )
        self._project_url = f"{url}/projects/{project_id}"

    def sync_project(self, limit: int | None = None) -> SyncResult:
        """Pull annotations, then push queued frames until the project has `limit` unfinished ones."""
        index = TaskIndex(self._fleet, self._client, self._state)
        interface, class_ids = prepare_project(self._fleet, self._client, self._state.project)
        active_tasks = index.fetch_active_tasks()
        imported = pull_annotations(index, active_tasks, class_ids)
        unfinished = index.prune_tasks(active_tasks)
        set_leased_frames(self._fleet, unfinished)
        refreshed = refresh_prelabels(index, unfinished, interface)
        pushed = push_frames(index, interface, None if limit is None else limit - len(unfinished))
        return SyncResult(
            self._project_url, imported, index.removed_count, len(unfinished) + pushed, pushed, refreshed
        )

    def recall_frames(self) -> SyncResult:
        """Pull annotations and delete untouched tasks. The leases end even if the server is unreachable."""
        index = TaskIndex(self._fleet, self._client, self._state)
        try:
            _, class_ids = prepare_project(self._fleet, self._client, self._state.project)
            active_tasks = index.fetch_active_tasks()
            imported = pull_annotations(index, active_tasks, class_ids)
            tasks = [task for tasks in index.prune_tasks(active_tasks).values() for task in tasks]
            index.delete_tasks([task for task in tasks if task.is_untouched])
        except InputError as error:
            raise InputError(f"{error}. The project's frames were still returned to the queue") from None
        finally:
            set_leased_frames(self._fleet, ())
        started_ids = {task.frame_id for task in tasks if not task.is_untouched}
        return SyncResult(self._project_url, imported, index.removed_count, len(started_ids))
