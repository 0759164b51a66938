"""Finds or creates a fleet's project, and keeps its labeling config consistent with the fleet's classes."""

import hashlib

from fal_cloud.fleet import Fleet
from fal_cloud.labeling.label_studio.client import Client
from fal_cloud.store.queries import classes as class_queries
from fal_core.errors import InputError
from fal_data.formats.base import ClassMap
from fal_data.formats.label_studio.config import LabelingInterface, build_interface
from fal_data.formats.label_studio.tasks import MODEL_VERSION


def find_or_create_project(fleet: Fleet, client: Client, id_or_title: str | None) -> int:
    """Return a project's id. An unknown title creates a project, and None uses the fleet's default title."""
    if id_or_title and id_or_title.isdecimal():
        return client.get_project(int(id_or_title)).id
    suffix = hashlib.sha256(fleet.key.encode()).hexdigest()[:6]  # most fleet directories have the same name
    title = id_or_title or f"{fleet.directory.resolve().name[:36]} (fal {suffix})"
    project_ids = [project.id for project in client.find_projects_by_title(title)]
    if len(project_ids) > 1:
        raise InputError(f"several projects are titled {title!r}; set --project to one of {project_ids}")
    if project_ids:
        return project_ids[0]
    return client.create_project(title, build_interface(fleet.label_kind, ClassMap(fleet.classes)).config).id


def prepare_project(
    fleet: Fleet, client: Client, project_id: int
) -> tuple[LabelingInterface, dict[str, int]]:
    """Update the labeling config. Return the interface, and the class id of each name in results."""
    project = client.get_project(project_id)
    with fleet.store.read() as session:
        class_names = class_queries.list_class_names(session)
        class_ids = class_queries.get_class_ids_by_name(session)
    interface = build_interface(
        fleet.label_kind, ClassMap(class_names, class_ids), project.label_config or ""
    )
    if interface.config != project.label_config:
        client.update_project(project_id, label_config=interface.config)
    return interface, class_ids | {name: index for index, name in enumerate(interface.class_names)}


def enable_prelabels(client: Client, project_id: int) -> None:
    """Set the model version whose predictions the project displays, unless it has one.

    Label Studio sets it for predictions that are imported with their tasks, but not for those added later.
    """
    if not client.get_project(project_id).model_version:
        client.update_project(project_id, model_version=MODEL_VERSION)
