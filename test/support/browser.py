"""Drives the web app in the installed Chromium."""

import contextlib
import shutil

from playwright.sync_api import expect, sync_playwright

from fal_cloud.web.sessions import create_sign_in_link

TIMEOUT_MS = 90_000
# These keep Chromium from contacting external hosts.
OFFLINE_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
]

expect.set_options(timeout=TIMEOUT_MS)


def find_chromium():
    return next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)


@contextlib.contextmanager
def launch_chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=find_chromium(), args=OFFLINE_FLAGS)


class BrowserUser:
    """One page with its own cookies. `errors` collects script errors and console errors."""

    def __init__(self, browser, fleet, **options):
        self.fleet, self.origin, self.errors = fleet, fleet.config.server.address, []
        self.page = browser.new_page(
            **{"viewport": {"width": 1280, "height": 800}, "timezone_id": "UTC"} | options
        )
        self.page.set_default_timeout(TIMEOUT_MS)
        self.page.on("pageerror", self._on_page_error)
        self.page.on("console", self._on_console_message)

    def _on_page_error(self, error):
        self.errors.append(error)

    def _on_console_message(self, message):
        # Chromium also logs failed requests, which the app handles.
        if message.type == "error" and "Failed to load resource" not in message.text:
            self.errors.append(message.text)

    def sign_in(self):
        self.page.goto(create_sign_in_link(self.fleet))
        expect(self.page.get_by_role("navigation")).to_be_visible()
        return self

    def open_route(self, path):
        self.page.goto(f"{self.origin}/#/{path}")

    def wait_for_text(self, text):
        expect(self.page.get_by_text(text).locator("visible=true").first).to_be_visible()

    def click_button(self, name):
        dialog = self.page.get_by_role("dialog")
        (dialog if dialog.count() else self.page).get_by_role("button", name=name, exact=True).click()

    def confirm_dialog(self, name):
        self.page.get_by_role("dialog").get_by_role("button", name=name, exact=True).click()
        expect(self.page.get_by_role("dialog")).to_have_count(0)

    def send_keys(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def wait_for_frame(self, frame):
        expect(self.page.locator(f'.editor[data-frame="{frame}"]')).to_be_visible()

    def to_screen_position(self, x, y):
        """Convert frame pixels to screen coordinates."""
        image = self.page.locator(".layer img")
        bounds = image.bounding_box()
        scale = bounds["width"] / image.evaluate("image => image.naturalWidth")
        return bounds["x"] + x * scale, bounds["y"] + y * scale

    def drag_pointer(self, start, end, button="left"):
        start, end = self.to_screen_position(*start), self.to_screen_position(*end)
        self.page.mouse.move(*start)
        self.page.mouse.down(button=button)
        self.page.mouse.move(*end, steps=3)
        self.page.mouse.up(button=button)

    def click_pixel(self, x, y):
        self.page.mouse.click(*self.to_screen_position(x, y))

    @contextlib.contextmanager
    def with_key_down(self, key):
        self.page.keyboard.down(key)
        yield
        self.page.keyboard.up(key)
