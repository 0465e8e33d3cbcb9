"""The variables that lead a program to the gateway."""

from collections.abc import Iterable, Mapping

from pytest_stageflow.capture.gateway.upstreams import Upstream
from pytest_stageflow.capture.placeholders import PLACEHOLDER_KEY, providers_keys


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
