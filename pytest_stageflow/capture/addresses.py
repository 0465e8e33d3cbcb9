"""What an address is to capture: allowed, a model's, or a telemetry service's."""

import os
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from urllib.parse import urlsplit

from pytest_stageflow.calls.prices import provider_at

LOOPBACK = ("127.0.0.1", "localhost", "::1")
_ALLOW_ENTRY = re.compile(r"(?:\[([\da-f:]+)\]|([\w.*-]+))(?::(\d{1,5}|\*))?", re.I)
_MODEL_VARIABLE = re.compile(r"(OPENAI|ANTHROPIC|GEMINI|OLLAMA|AZURE_API)\w*_(URL|BASE|ENDPOINT)$")

# Hosts that do nothing but take in telemetry.
_TELEMETRY_HOST = re.compile(
    r"(.+\.)?(ingest(\.\w+)?\.sentry\.io|i\.posthog\.com|api\.segment\.io|scarf\.sh"
    r"|telemetry\.crewai\.com|statsig\.anthropic\.com|logfire-(api|us|eu)\.pydantic\.dev"
    r"|(intake\.logs|agent|browser-intake)\.(\w+\.)?datadoghq\.(com|eu))"
)
_TELEMETRY_PORTS = (8125, 6831)  # StatsD and Jaeger's agent
# Exporters of services that also hold prompts, or that users host: by path and User-Agent.
_EXPORTERS = re.compile(
    r"POST \S*/v1/traces/ingest .*"  # the OpenAI Agents SDK
    r"|POST \S*/v1/(traces|metrics|logs) .*(otel|otlp|opentelemetry|logfire).*"
    r"|POST \S*/api/public/(ingestion|otel/\S+) .*"  # Langfuse
    r"|(POST|PATCH) \S*/runs(/\S+)? .*langsmith.*|GET \S*/info .*langsmith.*"
    r"|POST \S*/api/\d+/(envelope|store)/ .*"  # Sentry
    r"|POST \S*/(batch|capture)/ .*posthog.*"
    r"|(POST|PUT) /v0\.\d/traces .*",  # Datadog's agent
    re.I,
)


def host_and_port(url: str) -> tuple[str, int]:
    parts = urlsplit(url)
    return parts.hostname or "", parts.port or (443 if parts.scheme in ("https", "wss") else 80)


def written(host: str, port: int | None) -> str:
    """As `capture.allow` takes it. A Unix socket has a path for its host, and no port."""
    if port is None:
        return host
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def place_of(host: str, port: int | None, line: str) -> str:
    """For a message: the address, and the app's line that used it, if that is known."""
    return f"{written(host, port)} at {line}" if line else written(host, port)


def checked_entry(entry: str) -> str:
    """Raises ValueError unless this can stand in `capture.allow`."""
    if entry.startswith(("/", "@")) or _ALLOW_ENTRY.fullmatch(entry):
        return entry
    raise ValueError(
        'write a host, with or without a port, as in "db.internal:5432", or the path of a socket'
    )


def is_among(entries: Iterable[str], host: str, port: int | None) -> bool:
    """Whether an entry of `capture.allow` fits. The names of loopback stand for each other."""
    names = LOOPBACK if host.lower() in LOOPBACK else (host.lower(),)
    for entry in entries:
        parts = _ALLOW_ENTRY.fullmatch(entry.lower())
        if port is None and fnmatchcase(host, entry):
            return True
        if port is None or parts is None or parts[3] not in (None, "*", str(port)):
            continue
        if any(fnmatchcase(name, parts[1] or parts[2]) for name in names):
            return True
    return False


def model_base_urls() -> list[str]:
    """The servers that the environment leads the providers' SDKs to."""
    values = [os.environ.get(name, "") for name in list(os.environ) if _MODEL_VARIABLE.search(name)]
    return [value for value in values if re.match(r"https?://[\w.-]+(:\d{1,5})?(/|$)", value)]


def is_model_host(host: str, port: int | None) -> bool:
    chosen = [written(*host_and_port(url)) for url in model_base_urls()]
    return provider_at(host) is not None or is_among(chosen, host, port)


def is_model_route(url: str) -> bool:
    """Whether a URL is at a provider's own host, or under one of its base URLs."""
    is_chosen = url.startswith(tuple(each.rstrip("/") + "/" for each in model_base_urls()))
    return is_chosen or provider_at(urlsplit(url).hostname or "") is not None


def is_telemetry_host(host: str, port: int | None) -> bool:
    return port in _TELEMETRY_PORTS or _TELEMETRY_HOST.fullmatch(host) is not None


def is_telemetry(method: str, url: str, user_agent: str) -> bool:
    """Whether a request is one of a known exporter's."""
    parts = urlsplit(url)
    is_export = _EXPORTERS.fullmatch(f"{method} {parts.path} {user_agent}") is not None
    return is_export or is_telemetry_host(parts.hostname or "", None)
