"""Noticing that a test has put a mock between us and the model, so that its reply is not stored."""

import sys
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from types import BuiltinFunctionType, CodeType, FunctionType, MethodDescriptorType
from typing import Any

_MOCK_PARAMS = ("mock_response", "mock_tool_calls")
_MOCK_LIBRARIES = {"unittest", "mock", "respx", "pytest_httpx", "aioresponses"}
# The functions on a call's way to the network that tests patch, by module.
_PATCH_POINTS = {
    "litellm": ("acompletion", "aembedding"),
    "litellm.main": (
        "completion",
        "embedding",
        "openai_chat_completions.completion",
        "openai_chat_completions.acompletion",
        "openai_chat_completions.make_openai_chat_completion_request",
        "anthropic_chat_completions.completion",
        "base_llm_http_handler.completion",
    ),
    "litellm.llms.custom_httpx.http_handler": ("AsyncHTTPHandler.post",),
    "openai.resources.chat.completions": ("AsyncCompletions.create",),
    "openai.resources.embeddings": ("AsyncEmbeddings.create",),
    "httpx": ("AsyncClient.post", "AsyncClient.send", "AsyncHTTPTransport.handle_async_request"),
    "httpx2": ("AsyncClient.post", "AsyncClient.send", "AsyncHTTPTransport.handle_async_request"),
    "httpcore": ("AsyncConnectionPool.handle_async_request",),
    "aiohttp": ("ClientSession._request",),
}
_AIOHTTP = {"aiohttp": ("ClientSession.post", "ClientSession._request")}
# The same below the clients at which capture sees an app's calls.
_TRANSPORTS = {
    "httpx": ("HTTPTransport.handle_request", "AsyncHTTPTransport.handle_async_request"),
    "httpx2": ("HTTPTransport.handle_request", "AsyncHTTPTransport.handle_async_request"),
    "httpcore": ("ConnectionPool.handle_request", "AsyncConnectionPool.handle_async_request"),
}
# Where plugins limit, record or trace what a process sends.
_NETWORK = {
    "socket": ("socket.__new__", "socket.__init__", "socket.connect", "getaddrinfo"),
    "ssl": ("SSLContext.__new__", "SSLContext.wrap_bio", "create_default_context"),
    **{module: paths for module, paths in _PATCH_POINTS.items() if "litellm" not in module},
}


def mock_parameter(params: Mapping[str, Any]) -> str | None:
    """The parameter with which litellm would make up the reply, in words for a warning."""
    return next((f"{name} is set" for name in _MOCK_PARAMS if params.get(name)), None)


def mock_in_use(params: Mapping[str, Any]) -> str | None:
    """Whatever would answer a call in the model's place, in words for a warning."""
    if _find("litellm", "network_mock") is True:
        return "litellm.network_mock is set"
    if type(_find("litellm", "aclient_session._transport")).__name__ == "MockTransport":
        return "litellm.aclient_session has a mock transport"
    return _first_patched(_PATCH_POINTS) or mock_parameter(params)


def is_network_changed() -> bool:
    """Whether anything here limits, mocks or watches calls, which another process would escape."""
    for module, paths in _NETWORK.items():
        packages = (module.partition(".")[0], "pytest_stageflow")
        if not all(_comes_from(_find(module, path), packages) for path in paths):
            return True
    return False


def _comes_from(function: Any, packages: tuple[str, ...]) -> bool:
    """Whether it, and each function that it wraps, was written in one of these packages."""
    while type(function) is FunctionType:
        # Unlike `__module__`, which `functools.wraps` copies.
        if function.__globals__.get("__name__", "").partition(".")[0] not in packages:
            return False
        function = getattr(function, "__wrapped__", None)
    return function is None or type(function) in (BuiltinFunctionType, MethodDescriptorType)


def mock_of_aiohttp() -> str | None:
    """Whatever would answer the direct client in the model's place, in words for a warning."""
    return _first_patched(_AIOHTTP)


def mock_transport() -> str | None:
    """Whatever would answer an app's own call in the model's place, in words for a warning."""
    return _first_patched(_TRANSPORTS)


def _first_patched(points: Mapping[str, tuple[str, ...]]) -> str | None:
    for module, paths in points.items():
        for path in paths:
            if _is_patched(_find(module, path)):
                return f"{module}.{path} is patched"
    return None


def _find(module: str, path: str) -> Any:
    """An attribute by its dotted path, or None. It never imports the module."""
    found: Any = sys.modules.get(module)
    for name in path.split("."):
        found = getattr(found, name, None)
    return found


def _is_patched(function: Any) -> bool:
    """Whether it, or a function that it wraps, is a mock or comes from the user's own code.

    A wrapper from an installed library does not count: tracing libraries leave the reply as it is.
    """
    while function is not None:
        code = getattr(function, "__code__", None)
        if type(code) is not CodeType or not _is_library_file(code.co_filename):
            return True
        function = getattr(function, "__wrapped__", None)
    return False


@lru_cache
def _is_library_file(filename: str) -> bool:
    """Whether the file belongs to an installed package that is not a mocking library."""
    path = Path(filename)
    # We and litellm may each be run from a checkout.
    for package in ("pytest_stageflow", "litellm"):
        if any(map(path.is_relative_to, _find(package, "__path__") or ())):
            return True
    for index, folder in enumerate(path.parts[:-1]):
        if folder in ("site-packages", "dist-packages"):
            return path.parts[index + 1] not in _MOCK_LIBRARIES
    return False
