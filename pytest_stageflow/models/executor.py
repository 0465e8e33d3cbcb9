"""The engine's default executor, which saves litellm a change of thread where that is safe.

`acompletion` prepares each call in the executor, since some providers block there, as to fetch a
token. For OpenAI's API with a plain key it only computes, and a second thread makes that slower.
"""

import sys
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from pytest_stageflow.models.threads import settle

_WAIT_SECONDS = 0.01
_WAITS_IN_A_ROW = 3  # fewer may be the doing of a busy machine
_LONG_WAIT_SECONDS = 2
# With these, litellm fetches a token, a secret or a prompt, or sleeps.
_BLOCKING_SETTINGS = ("proxy_auth", "secret_manager_client")
_BLOCKING_ARGUMENTS = (
    "oauth_client_credentials",
    "prompt_id",
    "azure",
    "deployment_id",
    "mock_delay",
    "mock_timeout",
)


class Executor(ThreadPoolExecutor):
    def __init__(self) -> None:
        super().__init__(thread_name_prefix="stageflow-executor")
        self._waits = 0

    def submit(self, work: Callable[..., Any], /, *args: Any, **keys: Any) -> Future[Any]:
        if self._waits >= _WAITS_IN_A_ROW or args or keys or not _prepares_openai_call(work):
            return super().submit(work, *args, **keys)
        future: Future[Any] = Future()
        before = _idle_seconds()
        settle(future, work)
        # A callback of the user's may wait for something after all.
        waited = _idle_seconds() - before
        self._waits = self._waits + 1 if waited > _WAIT_SECONDS else 0
        if waited > _LONG_WAIT_SECONDS:
            self._waits = _WAITS_IN_A_ROW
        return future


def _idle_seconds() -> float:
    return time.perf_counter() - time.process_time()


def _prepares_openai_call(work: Any) -> bool:
    """litellm hands over `partial(context.run, partial(completion, ...))`."""
    inner: Any = next(iter(getattr(work, "args", ())), None)
    completion = getattr(sys.modules.get("litellm.main"), "completion", None)
    if completion is None or getattr(inner, "func", None) is not completion:
        return False
    given = inner.keywords
    provider = given.get("custom_llm_provider") or str(given.get("model")).partition("/")[0]
    may_block = any(map(given.get, _BLOCKING_ARGUMENTS)) or any(
        map(vars(sys.modules["litellm"]).get, _BLOCKING_SETTINGS)
    )
    return bool(given.get("acompletion")) and provider == "openai" and not may_block
