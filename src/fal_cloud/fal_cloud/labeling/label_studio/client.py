"""The part of Label Studio's HTTP API that the sync uses."""

import contextlib
import json
import re
from collections.abc import Iterable, Iterator
from datetime import datetime, timezone
from typing import Any, TypeVar

import httpx
from pydantic import BaseModel, TypeAdapter

from fal_core.config.schema import is_loopback
from fal_core.errors import InputError
from fal_data.formats.label_studio.tasks import FRAME_KEY

TIMEOUT = httpx.Timeout(300.0, connect=10.0)
PAGE_SIZE = 100

ItemT = TypeVar("ItemT")


class UnreachableError(InputError):
    """A connection failure or server error, which may be transient."""


class ResourceNotFoundError(InputError):
    """The server responded with status 404."""


class Project(BaseModel):
    """The fields of a Label Studio project that the sync reads."""

    id: int
    title: str | None = None
    label_config: str | None = None
    model_version: str | None = None


class TaskSummary(BaseModel):
    """A task, without its image and results."""

    id: int
    meta: Any = None
    updated_at: datetime
    total_annotations: int = 0
    cancelled_annotations: int = 0
    draft_exists: bool

    @property
    def frame_id(self) -> str | None:
        frame_id = self.meta.get(FRAME_KEY) if isinstance(self.meta, dict) else None
        return frame_id if isinstance(frame_id, str) else None

    @property
    def is_skipped(self) -> bool:
        return bool(self.cancelled_annotations) and not self.total_annotations

    @property
    def is_untouched(self) -> bool:
        return not (self.total_annotations or self.cancelled_annotations or self.draft_exists)


class _ProjectPage(BaseModel):
    results: list[Project]


class _TaskPage(BaseModel):
    tasks: list[TaskSummary]
    total: int


class _Prediction(BaseModel):
    id: int
    model_version: str | None = None


class _AccessToken(BaseModel):
    access: str


def parse_project_url(address: str, plain_http: bool) -> tuple[str, str | None]:
    """Return the server's base URL, and the project id if `address` is the URL of a project's page."""
    try:
        url = httpx.URL(address.strip())
    except httpx.InvalidURL:
        url = httpx.URL()
    # The message omits the address, since it may contain a secret.
    if url.scheme not in ("http", "https") or not url.host or url.userinfo or (url.port or 0) > 65535:
        raise InputError("--url must have the form https://labels.example.com, with no user name or password")
    if url.scheme == "http" and not (is_loopback(url.host) or plain_http):
        raise InputError(
            f"http://{url.host} would receive the token unencrypted; use https, or add --plain-http"
        )
    page = re.search(r"/projects(?:/(\d+))?(/|$)", url.path)
    path = url.path[: page.start()] if page else url.path
    return f"{url.scheme}://{url.netloc.decode()}{path.rstrip('/')}", page[1] if page else None


def build_filter(column: str, operator: str, value: int | datetime) -> dict[str, Any]:
    """Return a Data Manager filter on the task column `column`, for `Client.list_tasks`."""
    condition = {"filter": f"filter:tasks:{column}", "operator": operator, "type": "Number", "value": value}
    if isinstance(value, datetime):
        timestamp = value.astimezone(timezone.utc).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        condition |= {"type": "Datetime", "value": timestamp}
    return condition


def split_into_pages(items: Iterable[ItemT]) -> Iterator[list[ItemT]]:
    """Split `items` into lists of at most `PAGE_SIZE`."""
    all_items = list(items)
    return (all_items[start : start + PAGE_SIZE] for start in range(0, len(all_items), PAGE_SIZE))


class Client:
    """A client of the server at `url`. `token` is a legacy token or a personal access token."""

    def __init__(self, url: str, token: str) -> None:
        if not re.fullmatch(r"[!-~]+", token):
            raise InputError(
                "the token must be printable ASCII without spaces; pass it exactly as Label Studio shows it"
            )
        self.url, self._token = url, token
        # A personal access token is a JWT refresh token, which is exchanged for short-lived access tokens.
        self._is_personal = token.count(".") == 2
        self._authorization = None if self._is_personal else f"Token {token}"
        self._http = httpx.Client(
            base_url=f"{url}/api/", timeout=TIMEOUT, trust_env=not is_loopback(httpx.URL(url).host)
        )

    def get_project(self, project_id: int) -> Project:
        """Return the project, or raise `ResourceNotFoundError`."""
        try:
            return self._parse_content(Project, self._call_api("GET", f"projects/{project_id}/"))
        except ResourceNotFoundError:
            raise ResourceNotFoundError(
                f"{self.url} has no project {project_id}; choose another with --project"
            ) from None

    def find_projects_by_title(self, title: str) -> list[Project]:
        """Return the projects whose title is exactly `title`."""
        content = self._call_api("GET", "projects/", params={"title": title, "page_size": 1000})
        return [
            project
            for project in self._parse_content(_ProjectPage, content).results
            if project.title == title
        ]

    def create_project(self, title: str, config: str) -> Project:
        """Create a project whose XML labeling config is `config`."""
        content = self._call_api("POST", "projects/", json={"title": title, "label_config": config})
        return self._parse_content(Project, content)

    def update_project(self, project_id: int, **changes: str) -> None:
        """Set the project fields named in `changes`."""
        self._call_api("PATCH", f"projects/{project_id}/", json=changes)

    def list_tasks(
        self, project_id: int, *conditions: dict[str, Any], task_ids: list[int] | None = None
    ) -> Iterator[TaskSummary]:
        """Yield the tasks that match all `conditions`, among `task_ids` if given.

        Pagination is by id, since page numbers would shift while users annotate.
        """
        last_id = 0
        while True:
            query: dict[str, Any] = {
                "filters": {
                    "conjunction": "and",
                    "items": [*conditions, build_filter("id", "greater", last_id)],
                },
                "ordering": ["tasks:id"],
            }
            if task_ids is not None:
                query["selectedItems"] = {"all": False, "included": task_ids}
            parameters = {
                "project": project_id,
                "page_size": PAGE_SIZE,
                "fields": "all",  # otherwise the server does not report drafts
                "include": ",".join(TaskSummary.model_fields),
                "resolve_uri": False,
            }
            page = self._parse_content(
                _TaskPage, self._call_api("GET", "tasks/", params=parameters | {"query": json.dumps(query)})
            )
            yield from page.tasks
            if len(page.tasks) >= page.total or not page.tasks:
                return
            last_id = page.tasks[-1].id

    def list_annotations(self, task_id: int) -> Any:
        """Return the task's annotations as unvalidated JSON, or an empty list if it was deleted."""
        try:
            return self._call_api("GET", f"tasks/{task_id}/annotations/")
        except ResourceNotFoundError:
            return []

    def add_tasks(self, project_id: int, tasks: list[dict[str, Any]]) -> None:
        """Import `tasks`, with their predictions, into the project."""
        self._call_api("POST", f"projects/{project_id}/import", json=tasks)

    def delete_task(self, task_id: int) -> None:
        """Delete the task if it exists."""
        with contextlib.suppress(ResourceNotFoundError):
            self._call_api("DELETE", f"tasks/{task_id}/")

    def replace_prediction(self, task_id: int, version: str, prediction: dict[str, Any] | None) -> None:
        """Delete the task's predictions of the model `version`, and add `prediction` if given."""
        for existing in self._parse_content(
            list[_Prediction], self._call_api("GET", "predictions/", params={"task": task_id})
        ):
            if existing.model_version == version:
                self._call_api("DELETE", f"predictions/{existing.id}/")
        if prediction:
            self._call_api("POST", "predictions/", json=prediction | {"task": task_id})

    def _parse_content(self, response_type: type[ItemT], content: Any) -> ItemT:
        try:
            return TypeAdapter(response_type).validate_python(content)
        except ValueError:
            raise InputError(f"{self.url} sent a response that is not from the Label Studio API") from None

    def _call_api(self, method: str, path: str, **options: Any) -> Any:
        def send_authorized() -> httpx.Response:
            self._authorization = self._authorization or self._fetch_access_token()
            return self._send_request(method, path, headers={"Authorization": self._authorization}, **options)

        response = send_authorized()
        if response.status_code == httpx.codes.UNAUTHORIZED and self._is_personal:
            self._authorization = None
            response = send_authorized()
        return self._read_content(response)

    def _fetch_access_token(self) -> str:
        content = self._read_content(
            self._send_request("POST", "token/refresh/", json={"refresh": self._token})
        )
        return f"Bearer {self._parse_content(_AccessToken, content).access}"

    def _send_request(self, method: str, path: str, **options: Any) -> httpx.Response:
        try:
            return self._http.request(method, path, **options)
        except httpx.HTTPError as error:
            raise UnreachableError(
                f"cannot reach Label Studio at {self.url}: {self._sanitize_text(str(error))}"
            ) from None

    def _read_content(self, response: httpx.Response) -> Any:
        status, request_line = response.status_code, f"{response.request.method} {response.request.url.path}"
        if status >= httpx.codes.INTERNAL_SERVER_ERROR or status == httpx.codes.TOO_MANY_REQUESTS:
            raise UnreachableError(f"{self.url} returned status {status} for {request_line}")
        if response.is_redirect:  # never followed, so that the token is sent to no other host
            raise InputError(f"{self.url} responded with a redirect; set --url to Label Studio's own URL")
        try:
            content = response.json() if status != httpx.codes.NO_CONTENT else None
        except ValueError:
            raise InputError(
                f"{self.url} sent a response that is not from the Label Studio API"
                f" (status {status} for {request_line})"
            ) from None
        if response.is_success:
            return content
        detail = (
            (content.get("validation_errors") or content.get("detail")) if isinstance(content, dict) else None
        )
        subject = "the token" if status == httpx.codes.UNAUTHORIZED else request_line
        error_type = ResourceNotFoundError if status == httpx.codes.NOT_FOUND else InputError
        raise error_type(f"{self.url} rejected {subject}: {self._sanitize_text(str(detail or content))}")

    def _sanitize_text(self, text: str) -> str:
        """Return `text` truncated, and without tokens or control characters, for an error message."""
        for secret in (self._token, (self._authorization or self._token).split()[-1]):
            text = text.replace(secret, "...")
        return "".join(character if character.isprintable() else " " for character in text[:300])
