"""What each HTTP client's hook does with a request: it asks the guard, and then the capture."""

import asyncio
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial

from pytest_stageflow.calls.routes import may_be_model_call
from pytest_stageflow.calls.wire import HttpResponse
from pytest_stageflow.capture.addresses import host_and_port, is_telemetry, place_of
from pytest_stageflow.capture.exchanges import Decision, HttpRequest, PassThrough, refusal
from pytest_stageflow.capture.in_process.for_sockets import check_connection, is_served_here
from pytest_stageflow.capture.in_process.owners import (
    HOLDS_JOB,
    OWNER,
    App,
    is_importing_app,
    left_alone,
    responsible_apps,
    running_apps,
    users_line,
)
from pytest_stageflow.capture.options import CaptureOptions
from pytest_stageflow.capture.tools.calls import read_tool_request
from pytest_stageflow.capture.trial import TrialCapture
from pytest_stageflow.core.threads import in_thread

# The app's headers that no longer hold once a body has been edited.
OF_THE_BODY = ("content-length", "content-encoding", "transfer-encoding")

_ENDING_SECONDS = 1.0
_NO_FORK = 'use threads, or run the app as a "command" target'
_UNTIED = (
    "it came from a thread or task that serves several trials: "
    "hand work over with contextvars.copy_context().run, or run with --eval-concurrency=1"
)


class Watcher:
    """The apps to which a request may belong. It is tied to a trial if there is only one."""

    def __init__(self, apps: list[App]) -> None:
        self._app, *self._others = apps

    async def decide(self, request: HttpRequest) -> Decision:
        decision: Decision | HttpRequest = self._screen(request)
        if isinstance(decision, HttpRequest):
            decision = await self._capture().decide(request)
        if self._came_too_late(decision):
            return await Watcher(self._others).decide(request)
        return decision

    def decide_blocking(self, request: HttpRequest) -> Decision:
        decision: Decision | HttpRequest = self._screen(request)
        if isinstance(decision, HttpRequest):
            decision = self._capture().decide_blocking(request)
        if self._came_too_late(decision):
            return Watcher(self._others).decide_blocking(request)
        return decision

    def _came_too_late(self, decision: Decision) -> bool:
        """Whether a live trial refused it by ending. The others' worker might die of that."""
        is_refused = isinstance(decision, HttpResponse) and decision.status == 400
        has_just_ended = self._app.has_ended and not self._app.guard.is_offline
        return is_refused and has_just_ended and bool(self._others)

    def _capture(self) -> TrialCapture:
        assert self._app.capture is not None
        return self._app.capture()

    def _screen(self, sent: HttpRequest) -> HttpRequest | HttpResponse | None:
        HOLDS_JOB.set(False)
        app, address = self._app, host_and_port(sent.url)
        if sent.header("Upgrade").lower() == "websocket":
            check_connection(*address)
            return None
        request = app.guard.screen(sent)
        if not isinstance(request, HttpRequest):
            return request
        request.where = users_line()
        request.stays_live = request.stays_live or is_served_here(*address)
        request.stable_url = _stable_url(request.url, app.guard.options)
        if app.postpones and request.method != "GET":
            app.postpone()
        if app.capture and not app.has_ended and not app.guard.is_in_a_fork:
            self._note_thread(request)
            request.untied = self._untied()
            return request
        problem = self._why_refused(request)
        return refusal(problem) if problem else None

    def _note_thread(self, request: HttpRequest) -> None:
        owner = OWNER.get()
        if owner is None or owner.thread is None or self._app not in owner.apps:
            return
        if len(running_apps()) > 1 and may_be_model_call(request.method, request.url):
            self._app.calling_threads.add(owner.thread)

    def _why_refused(self, request: HttpRequest) -> str:
        """For a request that no capture can take. Empty if it may be sent as it is."""
        app, guard = self._app, self._app.guard
        is_model_call = request.kind is not None
        may_be_held = bool(guard.options and guard.options.tools)
        if request.stays_live and (app.capture is None or not (is_model_call or may_be_held)):
            return ""
        place = place_of(*host_and_port(request.url), request.where)
        if app.has_ended:
            what = f"a request to {place}"
            return app.late_refusal(what, is_model_call=is_model_call, may_be_held=may_be_held)
        if app.capture is None:
            if is_model_call:
                return guard.refuse_uncaptured(f"called a model, {place}")
            if app.is_setup and _is_write(request) and is_importing_app():
                return guard.refuse_uncaptured(f"wrote to {place} as it was imported")
            return ""
        problem = f"a forked process made a request to {place}, which capture cannot record or hold"
        if guard.is_offline or may_be_held:
            return guard.note("refusal", f"{problem}\n  fix: {_NO_FORK}")
        guard.note("unpriced" if is_model_call else "unread", f"{problem}; {_NO_FORK}")
        return ""

    def _untied(self) -> str:
        for app in self._others:
            if app.capture is not None:
                app.capture().note_untied(_UNTIED)
        return _UNTIED if self._others else ""


def _is_write(request: HttpRequest) -> bool:
    is_export = is_telemetry(request.method, request.url, request.header("User-Agent"))
    return read_tool_request(request).writes and not is_export


def _stable_url(url: str, options: CaptureOptions | None) -> str:
    for name in options.base_urls if options else ():
        base = os.environ.get(name, "").rstrip("/")
        if base and f"{url}/".startswith(f"{base}/"):
            return f"${{{name}}}{url.removeprefix(base)}"
    return ""


async def check_calling_threads(app: App) -> None:
    """A thread that outlasts the trial that started it may have been serving the others too."""
    for thread in list(app.calling_threads):
        await in_thread(partial(thread.join, _ENDING_SECONDS))
        if thread.is_alive() and app.capture is not None:
            app.capture().note_untied(_UNTIED)
            await asyncio.sleep(0)  # the note is taken on this loop
            return


def current_watcher() -> Watcher | None:
    """Who is to be handed the running code's requests. None if they are left alone."""
    apps = responsible_apps()
    return Watcher(apps) if apps else None


@contextmanager
def sending(pass_through: PassThrough | None) -> Iterator[None]:
    """The block in which a hook sends a request. Neither other hooks nor the guard see it again."""
    with left_alone(), pass_through.ending_on_error() if pass_through else nullcontext():
        yield
