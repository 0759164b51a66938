"""A real Label Studio server on loopback, and a signed-in Chromium page for it."""

import contextlib
import os
import re
import shutil
import subprocess

import httpx
from playwright.sync_api import sync_playwright

from fal_bringup.simulation.isolation import find_free_port
from support.waiting import wait_until

USER, PASSWORD, LEGACY_TOKEN = "test@localhost.test", "a-test-password", "0123456789abcdef" * 2
# Each of these would otherwise contact another host, from the server or from its pages.
OFFLINE_ENVIRONMENT = {
    "COLLECT_ANALYTICS": "false",
    "SENTRY_DSN": "",
    "FRONTEND_SENTRY_DSN": "",
    "LATEST_VERSION_CHECK": "false",
    "FEATURE_FLAGS_OFFLINE": "true",
}


class LabelStudioServer:
    def __init__(self, data_directory):
        self.data_directory, self.port = data_directory, find_free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        headers = {"Authorization": f"Token {LEGACY_TOKEN}"}
        self.http = httpx.Client(base_url=f"{self.url}/api/", headers=headers, trust_env=False, timeout=300)

    def start(self):
        command = [os.environ["FAL_LABEL_STUDIO"], "start", "--no-browser", "--data-dir", self.data_directory]
        command += ["--internal-host", "127.0.0.1", "--port", str(self.port), "--enable-legacy-api-token"]
        command += ["--username", USER, "--password", PASSWORD, "--user-token", LEGACY_TOKEN]
        with (self.data_directory / "log").open("ab") as log:
            self.process = subprocess.Popen(
                command,
                env=OFFLINE_ENVIRONMENT | {"HOME": str(self.data_directory), "PATH": os.defpath},
                stdout=log,
                stderr=log,
            )
        wait_until(self._is_ready, 1200)  # the first start runs every migration

    def _is_ready(self):
        assert self.process.poll() is None, (self.data_directory / "log").read_text()
        with contextlib.suppress(httpx.TransportError):
            return self.http.get("projects/").is_success

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def call_api(self, method, path, **options):
        response = self.http.request(method, path, **options)
        assert response.is_success, response.text
        return response.json() if response.content else None

    def get_tasks_by_frame(self, project):
        """Return the project's tasks by frame id, or by task id if they have no frame id."""
        parameters = {"project": project, "fields": "all", "page_size": 1000}
        tasks = self.call_api("GET", "tasks/", params=parameters)["tasks"]
        by_frame = {task["data"].get("fal_frame", task["id"]): task for task in tasks}
        assert len(by_frame) == len(tasks), "a frame has two tasks"
        return by_frame

    def submit_annotation(self, task, result, **fields):
        return self.call_api(
            "POST", f"tasks/{task['id']}/annotations/", json={"result": result, "lead_time": 2} | fields
        )

    def export_project(self, project, format_name, file, all_tasks=False):
        parameters = {"exportType": format_name, "download_all_tasks": all_tasks}
        file.write_bytes(
            self.http.get(f"projects/{project}/export", params=parameters).raise_for_status().content
        )
        return file

    @contextlib.contextmanager
    def open_page(self):
        """Yield a signed-in page. DNS is disabled, and so are tips, which the server would download."""
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(
                executable_path=shutil.which("chromium"),
                args=["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"],
            )
            page = browser.new_page(viewport={"width": 1400, "height": 900})
            page.route(re.compile("heidi-tips"), lambda route: route.abort())
            page.set_default_timeout(120_000)
            page.goto(f"{self.url}/user/login/")
            page.fill("#email", USER)
            page.fill("#password", PASSWORD)
            page.keyboard.press("Enter")
            page.wait_for_url(lambda url: "login" not in url)
            yield page
            browser.close()
