"""What each HTTP client's hook does with a request: it asks the guard, and then the capture."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from pytest_stageflow.calls.wire import HttpResponse, recognise, write_error
from pytest_stageflow.capture.addresses import host_and_port, written
from pytest_stageflow.capture.exchanges import Decision, HttpRequest, Passage
from pytest_stageflow.capture.in_process.origins import users_line
from pytest_stageflow.capture.in_process.owners import (
    HOLDS_JOB,
    App,
    left_alone,
    responsible_apps,
    running_apps,
)
from pytest_stageflow.capture.trial import TrialCapture

# The app's headers that no longer hold once a body has been edited.
OF_THE_BODY = ("content-length", "content-encoding", "transfer-encoding")

_UNTIED = (
    "it came from a thread or task that serves several trials: "
    "hand work over with contextvars.copy_context().run, or run with --eval-concurrency=1"
)


class Watcher:
    """The apps to which a request may belong. It is tied to a trial if there is only one."""

    def __init__(self, apps: list[App]) -> None:
        self._app, *self._others = apps

    async def decide(self, request: HttpRequest) -> Decision:
        screened = self._screen(request)
        if not isinstance(screened, HttpRequest):
            return screened
        decision = await self._capture().decide(screened, untied=self._untied())
        return self._noted(screened, decision)

    def decide_blocking(self, request: HttpRequest) -> Decision:
        screened = self._screen(request)
        if not isinstance(screened, HttpRequest):
            return screened
        decision = self._capture().decide_blocking(screened, untied=self._untied())
        return self._noted(screened, decision)

    def _capture(self) -> TrialCapture:
        assert self._app.capture is not None
        return self._app.capture()

    def _screen(self, sent: HttpRequest) -> HttpRequest | HttpResponse | None:
        HOLDS_JOB.set(False)
        app = self._app
        request = app.guard.screen(replace(sent, where=users_line()))
        if not isinstance(request, HttpRequest) or (app.capture and not app.has_ended):
            return request
        problem = self._why_refused(request)
        return write_error(None, 400, f"pytest-stageflow: {problem}") if problem else None

    def _why_refused(self, request: HttpRequest) -> str:
        """For a request that no capture can take. Empty if it may be sent as it is."""
        app, guard = self._app, self._app.guard
        is_model_call = recognise(request.method, request.url, request.body) is not None
        if app.capture is None:
            address = written(*host_and_port(request.url))
            return guard.refuse_model_call(address, request.where) if is_model_call else ""
        if not guard.is_offline and (app.is_setup or not is_model_call):
            return ""
        for each in running_apps():  # it may have been meant for one of these
            if each.capture is not None:
                each.capture().note_late_call()
        return "the trial has ended"

    def _untied(self) -> str:
        for app in self._others:
            if app.capture is not None:
                app.capture().note_untied(_UNTIED)
        return _UNTIED if self._others else ""

    def _noted(self, request: HttpRequest, decision: Decision) -> Decision:
        if not isinstance(decision, HttpResponse):
            self._app.guard.note_unknown_route(request)
        return decision


def current_watcher() -> Watcher | None:
    """Who is to be handed the running code's requests. None if they are left alone."""
    apps = responsible_apps()
    return Watcher(apps) if apps else None


@contextmanager
def sending(passage: Passage | None) -> Iterator[None]:
    """The block in which a hook sends a request. Neither other hooks nor the guard see it again."""
    try:
        with left_alone():
            yield
    except BaseException as error:
        if passage is not None:
            passage.end(error)
        raise
