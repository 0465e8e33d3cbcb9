"""The addresses that the gateway forwards to, and the variables that lead a program to it.

A request can choose among the addresses, and add none.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from urllib.parse import SplitResult, unquote, urlsplit

from pytest_stageflow.capture.placeholders import PLACEHOLDER_KEY, providers_keys
from pytest_stageflow.core.errors import ModelDownError

_ANTHROPIC = "https://api.anthropic.com"
_OLLAMA_PORT = 11434
# Variables that stand for each other, and the provider's own address, if it has one.
_PROVIDERS = {
    ("OPENAI_BASE_URL", "OPENAI_API_BASE"): "https://api.openai.com/v1",
    ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE"): _ANTHROPIC,
    ("GOOGLE_GEMINI_BASE_URL",): "https://generativelanguage.googleapis.com",
    ("GEMINI_API_BASE",): "https://generativelanguage.googleapis.com/v1beta",
    ("OLLAMA_HOST", "OLLAMA_API_BASE"): f"http://127.0.0.1:{_OLLAMA_PORT}",
    ("AZURE_OPENAI_ENDPOINT",): "",
    ("AZURE_API_BASE",): "",
}
BASE_URL_VARIABLES = {name for names in _PROVIDERS for name in names}
# Bedrock signs the host into a request, and Vertex AI has one a region, so the gateway cannot
# forward to them. On a replay it forwards nothing, and takes their calls in order to refuse them.
_CLOUDS = (
    "AWS_ENDPOINT_URL_BEDROCK_RUNTIME",
    "AWS_ENDPOINT_URL_BEDROCK_AGENT_RUNTIME",
    "ANTHROPIC_BEDROCK_BASE_URL",
    "ANTHROPIC_VERTEX_BASE_URL",
    "GOOGLE_VERTEX_BASE_URL",
)
_CLOUD_SWITCHES = (
    "AWS_BEARER_TOKEN_BEDROCK",
    "CLAUDE_CODE_USE_BEDROCK",
    "CLAUDE_CODE_USE_VERTEX",
    "GOOGLE_GENAI_USE_VERTEXAI",
)


@dataclass(frozen=True)
class Upstream:
    """Where one variable would have led the program without the gateway."""

    variable: str
    base: SplitResult = field(repr=False)
    is_chosen: bool = True  # by the user; if not, it is the provider's own address

    @property
    def route(self) -> str:
        """Its name in the gateway's URLs."""
        return self.variable.lower()

    @property
    def origin(self) -> str:
        return f"{self.base.scheme}://{self.base.netloc}"

    def address_at(self, gateway: str) -> str:
        """The variable's new value. It ends as the old one did, since clients look for `/v1`."""
        query = f"?{self.base.query}" if self.base.query else ""
        return f"{gateway}/{self.route}{self.base.path}{query}"

    def url_for(self, target: str) -> str | None:
        """The URL for a raw path and query, or None if it does not lie under the base URL."""
        path = target.partition("?")[0]
        if ".." in re.split(r"[/\\;]", unquote(path)):
            return None
        if not f"{path}/".startswith(self.base.path.rstrip("/") + "/"):
            return None
        if self.origin == _ANTHROPIC and path == "/messages":
            return f"{self.origin}/v1{target}"  # Vercel's AI SDK takes the variable to include /v1
        return self.origin + target


@dataclass(frozen=True)
class ToolUpstream:
    """A variable of `capture.base_urls`. It gets a port of its own, so that any path is kept."""

    variable: str
    base: SplitResult = field(repr=False)

    @classmethod
    def named(cls, name: str, environment: Mapping[str, str], *, is_live: bool) -> "ToolUpstream":
        if environment.get(name):
            return cls(name, _base(name, environment[name]))
        if is_live:
            fix = "export it, or pass --eval-env-file"
            raise ModelDownError(f"capture.base_urls has {name}, which is not set\n  fix: {fix}")
        return cls(name, urlsplit(f"http://{name.lower().replace('_', '-')}.invalid"))

    @property
    def origin(self) -> str:
        """Without a user and password, which the program is given and sends itself."""
        return f"{self.base.scheme}://{self.base.netloc.rpartition('@')[2]}"

    def address_at(self, port: int) -> str:
        user, at, _ = self.base.netloc.rpartition("@")
        return self.base._replace(scheme="http", netloc=f"{user}{at}127.0.0.1:{port}").geturl()

    def stable_url(self, target: str) -> str:
        """The same for a path and query wherever the variable leads."""
        prefix = self.base.path.rstrip("/")
        is_under = f"{target.partition('?')[0]}/".startswith(f"{prefix}/")
        return f"${{{self.variable}}}{target.removeprefix(prefix) if is_under else target}"


def upstreams_in(environment: Mapping[str, str]) -> dict[str, Upstream]:
    """By route. A variable leads to its own value, its twin's, or else to the provider."""
    upstreams = []
    for names, default in _PROVIDERS.items():
        given = {name: _base(name, environment[name]) for name in names if environment.get(name)}
        fallback = next(iter(given.values()), urlsplit(default))
        if fallback.netloc:
            upstreams += [Upstream(name, given.get(name, fallback), bool(given)) for name in names]
    return {each.route: each for each in upstreams}


def cloud_upstreams() -> dict[str, Upstream]:
    """By route, for a gateway that forwards nothing."""
    return {name.lower(): Upstream(name, urlsplit("http://cloud.invalid")) for name in _CLOUDS}


def unseen_cloud_calls(environment: Mapping[str, str]) -> str:
    """A warning if a variable says that a program calls Bedrock or Vertex AI."""
    for name in (*_CLOUD_SWITCHES, *_CLOUDS):
        if environment.get(name, "").lower() not in ("", "0", "false"):
            cloud = "Vertex AI" if "VERTEX" in name else "Amazon Bedrock"
            return (
                f"{name} is set, and a program's calls to {cloud} are not seen: "
                "they are not priced, capped or recorded"
            )
    return ""


def _base(name: str, value: str) -> SplitResult:
    value = value.strip()
    if name == "OLLAMA_HOST" and "://" not in value:
        host, slash, path = value.partition("/")
        port = "" if re.search(r":\d+$", host) else f":{_OLLAMA_PORT}"
        value = f"http://{'127.0.0.1' if host.startswith(':') else ''}{host}{port}{slash}{path}"
    try:
        base = urlsplit(value)
        if base.scheme in ("http", "https") and base.hostname and base.port != 0:
            return base
    except ValueError:
        pass
    fix = "start it with http:// or https://, or unset it"
    raise ModelDownError(f"{name} is not a URL, so no call can be sent there\n  fix: {fix}")


def gateway_variables(
    address: str, upstreams: Iterable[Upstream], environment: Mapping[str, str]
) -> dict[str, str]:
    """The base URLs, and an exception from any proxy, which could not reach this loopback."""
    variables = {each.variable: each.address_at(address) for each in upstreams}
    for name, twin in (("NO_PROXY", "no_proxy"), ("no_proxy", "NO_PROXY")):
        hosts = environment.get(name) or environment.get(twin) or ""
        # Most clients read "*" as every host only when it stands alone.
        variables[name] = hosts if hosts.strip() == "*" else f"{hosts},127.0.0.1".lstrip(",")
    return variables


def replay_keys(recorded: Iterable[str], environment: Mapping[str, str]) -> dict[str, str]:
    """The keys of a program that may only replay.

    The providers' real keys are withheld, so a call that goes around the gateway costs nothing.
    """
    return dict.fromkeys([*recorded, *providers_keys(environment)], PLACEHOLDER_KEY)
