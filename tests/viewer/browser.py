"""Headless Chromium, and the viewer as a user meets it."""

import io
from contextlib import contextmanager

import numpy as np
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from tests.server.harness import PATIENCE, program

WAIT = 1000 * PATIENCE // 5  # milliseconds
KEY = "a-key-for-the-viewer's-tests"
_FLAGS = [
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--use-angle=swiftshader",
    "--enable-unsafe-swiftshader",
]

expect.set_options(WAIT)


@contextmanager
def chromium():
    path = program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=_FLAGS, timeout=WAIT)


class Viewer:
    """A new tab.

    Attributes:
        complaints: script errors, breaches of the policy, dialogs and requests to other places.
    """

    def __init__(self, browser, url, **settings):
        # Software WebGL pays for every pixel.
        self.context = browser.new_context(
            **{"viewport": {"width": 1000, "height": 480}} | settings
        )
        self.context.set_default_timeout(WAIT)
        self.url, self.page, self.complaints = url, self.context.new_page(), []
        self.page.on("pageerror", self.complaints.append)
        self.page.on("dialog", self.complaints.append)
        self.page.on("console", self._on_message)
        self.page.on("request", self._on_request)

    def _on_message(self, message):
        expected = ("Failed to load resource", "GPU stall")  # a refusal, and a screenshot
        if message.type in ("error", "warning") and not any(w in message.text for w in expected):
            self.complaints.append(message.text)

    def _on_request(self, request):
        if not request.url.startswith((self.url, "data:", "blob:")):
            self.complaints.append(request.url)

    def __call__(self, selector):
        return self.page.locator(selector)

    def open(self, key=KEY):
        self.page.goto(f"{self.url}/")
        if key:
            self("#key").fill(key)
            self("#key").press("Enter")
            expect(self("#key-form")).to_be_hidden()
        return self

    def upload(self, name, content):
        file = {"name": name, "mimeType": "application/octet-stream", "buffer": content}
        with self.page.expect_file_chooser() as chooser:
            self("#open").click()
        chooser.value.set_files(file)

    def model(self, name):
        return self(f"#models button[value='{name}']")

    def label(self, name, content, model="parts"):
        self.upload(name, content)
        expect(self("#file-facts")).to_contain_text("points")
        self.model(model).click()
        self.wait_for_result()

    def wait_for_result(self):
        expect(self("#result:visible, #problem:visible")).to_be_visible()
        assert self("#problem-detail").text_content() == ""

    def legend(self):
        """Each name with its figure."""
        names, values = (self(f"#legend .{part}").all_text_contents() for part in ("name", "value"))
        return dict(zip(names, values, strict=True))

    def swatch(self, name):
        swatch = self("#legend li").nth(list(self.legend()).index(name)).locator(".swatch")
        color = swatch.evaluate("swatch => getComputedStyle(swatch).borderTopColor")
        return np.array(color[4:-1].split(","), float)

    def pixels(self):
        """The view once it is at rest, between the toolbar and the footer."""
        expect(self("canvas")).to_have_attribute("aria-busy", "false")
        box = self("canvas").bounding_box()
        top = sum(self("#toolbar").bounding_box()[key] for key in ("y", "height")) + 4
        bottom = self("footer").bounding_box()["y"] - 4
        clip = {"x": box["x"] + 4, "y": top, "width": box["width"] - 8, "height": bottom - top}
        return np.asarray(Image.open(io.BytesIO(self.page.screenshot(clip=clip))).convert("RGB"))

    def download(self):
        with self.page.expect_download() as download:
            self("#download").press("Enter")
        return download.value.suggested_filename, download.value.path().read_bytes()


def where(pixels, color):
    """The (row, column) of each pixel that has this colour, however it is shaded."""
    lengths = np.linalg.norm(pixels, axis=2)
    return np.argwhere(pixels @ (color / np.linalg.norm(color)) > 0.9995 * np.maximum(lengths, 40))
