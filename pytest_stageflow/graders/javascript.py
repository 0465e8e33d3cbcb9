"""Running users' JavaScript in the embedded QuickJS."""

import threading
from typing import Any

from pytest_stageflow.core import limits
from pytest_stageflow.core.errors import SuiteError, TrialError

# QuickJS counts the whole process's CPU time, so engines side by side would use up each other's.
_QUICKJS_LOCK = threading.Lock()
_CONSOLE = "var console = {log() {}, info() {}, debug() {}, warn() {}, error() {}};"


class ThrownError(TrialError):
    """The user's code ran, and threw or raised."""


def evaluate(script: str, body: str, given: str = "[]") -> Any:
    """Run `script` in QuickJS, with the two texts as global variables of those names."""
    try:
        import quickjs
    except ImportError:
        # Code is first evaluated at collection, to check its syntax, so the user learns it then.
        fix = (
            'install the extra "javascript", or pip install quickjs-ng; '
            "on an Intel Mac that needs a C compiler"
        )
        raise SuiteError("running JavaScript needs the package quickjs-ng", fix) from None

    # A new engine each time: it belongs to one thread, and no state may pass between trials.
    engine = quickjs.Context()
    engine.set_time_limit(limits.CODE_SECONDS)
    engine.set_memory_limit(limits.CODE_BYTES)
    engine.set("body", body)
    engine.set("given", given)
    try:
        with _QUICKJS_LOCK:
            return engine.eval(f"{_CONSOLE} {script}")
    except quickjs.JSException as error:
        message = str(error).partition("\n")[0]
    if message == "InternalError: interrupted":
        raise TrialError(f"the code ran for more than {limits.CODE_SECONDS} s")
    if message.startswith("InternalError"):
        raise TrialError(message)
    raise ThrownError(message)
