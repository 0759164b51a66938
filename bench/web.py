"""Times every page and route of the web app, on fleets with increasing numbers of stored frames."""

import argparse
import itertools
import json
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import httpx
from playwright.sync_api import Browser, Page, sync_playwright

from fal_cloud.coordination.coordinator import Coordinator
from fal_cloud.fleet import Fleet
from fal_cloud.labeling.prelabeler import Prelabeler
from fal_cloud.training.jobs import JobRunner
from fal_cloud.web.server import Server
from fal_cloud.web.sessions import create_sign_in_link
from stored_fleet import FRAMES_PER_ROUND, SECONDS_PER_DAY, START_TIME, create_stored_fleet

Steps = dict[str, Callable[[], object]]

# The elements that are present once a page has loaded all its data.
PAGE_SELECTORS = {
    "fleet": [".robots tbody tr", ".chart", ".map canvas", "[aria-label='Latest rounds'] td"],
    "frames": [".frame"],
    "models": [".score"],
    "label": [".layer .box"],  # last, because the accept step starts from this page
}
# Playwright's own wait polls only every 500 ms after the first few attempts.
WAIT_FOR_SELECTORS = """async (selectors) => {
  do await new Promise(requestAnimationFrame);
  while (!selectors.every((selector) => document.querySelector(selector)));
}"""


def build_route_steps(fleet: Fleet, frame_count: int) -> Steps:
    headers = {"Authorization": f"Bearer {fleet.operator_token}"}
    http = httpx.Client(base_url=fleet.config.server.address, headers=headers, trust_env=False, timeout=120)

    def send_request(route: str, body: object = None) -> httpx.Response:
        return http.request(*route.split(), json=body).raise_for_status()

    queued = [
        frame["id"] for frame in send_request("GET /api/frames?state=queued&limit=500").json()["frames"]
    ]
    frame, numbers, days = queued.pop(), itertools.count(), itertools.count(START_TIME, SECONDS_PER_DAY)
    models = itertools.cycle(range(2, frame_count // FRAMES_PER_ROUND))
    read_paths = [
        *("/health", "/metrics", "/api/status", "/api/summary", "/api/robots", "/api/rounds?last=10"),
        *("/api/map", "/api/models", "/api/models/2", "/api/models/2/export", "/api/frames?state=labeled"),
        *("/api/frames?robot=amr1", "/api/frames?state=skipped"),
        f"/api/frames?after={START_TIME + SECONDS_PER_DAY}_0",
        *("/api/frames/{id}", "/api/frames/{id}/image", "/api/frames/{id}/thumbnail"),
    ]
    reads: Steps = {
        f"GET {path}": lambda path=path: send_request(f"GET {path.format(id=frame)}") for path in read_paths
    }
    return reads | {
        "POST /api/session": lambda: send_request("POST /api/session", {"secret": fleet.operator_token}),
        "POST /api/queue/next": lambda: send_request("POST /api/queue/next"),
        "PUT /api/frames/{id}/lease": lambda: send_request(f"PUT /api/frames/{frame}/lease?holder="),
        "DELETE /api/frames/{id}/lease": lambda: send_request(f"DELETE /api/frames/{frame}/lease?holder="),
        "PUT /api/frames/{id}/label": lambda: send_request(
            f"PUT /api/frames/{queued.pop()}/label", {"boxes": []}
        ),
        "POST /api/frames/{id}/skip": lambda: send_request(f"POST /api/frames/{queued.pop()}/skip"),
        "POST /api/classes": lambda: send_request("POST /api/classes", {"name": f"new {next(numbers)}"}),
        "PUT /api/classes/{id}": lambda: send_request("PUT /api/classes/4", {"name": f"new {next(numbers)}"}),
        "POST /api/rounds": lambda: send_request("POST /api/rounds"),
        "POST /api/trainings": lambda: send_request("POST /api/trainings"),
        "POST /api/models/{id}/canary": lambda: send_request(
            "POST /api/models/1/canary", {"robots": ["amr1"]}
        ),
        "POST /api/models/{id}/promote": lambda: send_request(f"POST /api/models/{next(models)}/promote"),
        "POST /api/models/rollback": lambda: send_request("POST /api/models/rollback"),
        "DELETE /api/frames/{id}": lambda: send_request(f"DELETE /api/frames/{queued.pop()}"),
        "POST /api/deletions": lambda: send_request(
            "POST /api/deletions", {"until": next(days) + SECONDS_PER_DAY}
        ),
    }


def build_page_steps(page: Page, fleet: Fleet) -> Steps:
    page.goto(create_sign_in_link(fleet))
    page.wait_for_selector("nav")

    def load_page(name: str) -> None:
        page.goto("about:blank")
        page.goto(f"{fleet.config.server.address}/#/{name}")
        page.evaluate(WAIT_FOR_SELECTORS, PAGE_SELECTORS[name])

    def accept_label() -> None:
        frame_id = page.get_attribute(".editor", "data-frame")
        page.keyboard.press("Enter")
        page.evaluate(WAIT_FOR_SELECTORS, [f'.editor:not([data-frame="{frame_id}"])'])

    loads: Steps = {f"page {name}": lambda name=name: load_page(name) for name in PAGE_SELECTORS}
    return loads | {"accept, to the next frame": accept_label}


def measure_median_ms(step: Callable[[], object], repeats: int) -> float:
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        step()
        seconds.append(time.perf_counter() - start)
    return 1000 * statistics.median(seconds)


def measure_fleet(browser: Browser, frame_count: int, repeats: int) -> dict[str, float]:
    def time_steps(steps: Steps) -> dict[str, float]:
        return {name: measure_median_ms(step, repeats) for name, step in steps.items()}

    with tempfile.TemporaryDirectory() as directory:
        fleet = create_stored_fleet(Path(directory), frame_count)
        coordinator = Coordinator(fleet)
        # These run several times per second in the server's process, and compete with it for CPU time.
        idle_steps = [coordinator.tick, JobRunner(fleet, None).tick, Prelabeler(fleet).process_batch]
        results = time_steps({"the cloud's idle loop": lambda: [step() for step in idle_steps]})
        (server := Server(fleet, coordinator)).start()
        with browser.new_page(viewport={"width": 1440, "height": 900}) as page:
            results |= time_steps(build_page_steps(page, fleet))
        results |= time_steps(build_route_steps(fleet, frame_count))
        server.stop()
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    args = parser.parse_args()
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        results = {
            frame_count: measure_fleet(browser, frame_count, args.repeats) for frame_count in args.frames
        }
    if args.json:
        print(json.dumps({"milliseconds": results}))
        return
    print(f"{'median ms, by frames stored':44}", *(f"{frame_count:9,}" for frame_count in results))
    for name in results[args.frames[0]]:
        print(f"{name:44}", *(f"{times[name]:9.1f}" for times in results.values()))


if __name__ == "__main__":
    main()
