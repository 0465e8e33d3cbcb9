"""The system's Chromium, headless and cut off from every host."""

import os
import shutil
from contextlib import contextmanager
from unittest import mock

import pytest

FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]


@contextmanager
def chromium(home):
    """While this is open, playwright has an event loop running in the main thread."""
    api = pytest.importorskip("playwright.sync_api", reason="playwright is not installed")
    if (program := shutil.which("chromium") or shutil.which("chromium-browser")) is None:
        pytest.skip("there is no chromium on PATH")
    with mock.patch.dict(os.environ, {"PATH": os.environ["PATH"], "HOME": str(home)}, clear=True):
        playwright = api.sync_playwright().start()
    try:
        yield playwright.chromium.launch(executable_path=program, args=FLAGS)
    finally:
        playwright.stop()


class Report:
    """A tab that notes every request, script error and breach of the page's policy."""

    def __init__(self, page):
        self.page, self.complaints, self.requests = page, [], []
        page.set_default_timeout(10_000)
        page.on("console", lambda message: self.complaints.append(message.text))
        page.on("pageerror", lambda error: self.complaints.append(str(error)))
        page.on("request", lambda request: self.requests.append(request.url))

    def open(self, path, place=""):
        self.page.goto("about:blank")
        self.page.goto(f"{path.as_uri()}#{place}")

    def after(self, action):
        """Do something that leads to another page of the report, and wait for that page."""
        self.page.evaluate(
            "() => { window.moved = new Promise(done => addEventListener('hashchange', done)) }"
        )
        action()
        # An evaluation has no time limit of its own, so a page that stays would hang the test.
        late = "new Promise((_, fail) => setTimeout(fail, 10000, 'no other page was opened'))"
        self.page.evaluate(f"() => Promise.race([moved.then(() => null), {late}])")

    def follow(self, name):
        self.after(self.page.get_by_role("link", name=name, exact=True).first.click)

    def go(self, place):
        self.after(lambda: self.page.evaluate("place => { location.hash = place }", place))

    def texts(self, selector):
        return [" ".join(text.split()) for text in self.page.locator(selector).all_inner_texts()]

    def text(self, selector="main"):
        return " ".join(self.texts(selector))
