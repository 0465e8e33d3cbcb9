"""The grader types and target kinds that a suite may name."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pluggy

from pytest_stageflow.core.errors import SuiteError
from pytest_stageflow.core.lazy_types import LazyTypes
from pytest_stageflow.graders import builtin as builtin_graders
from pytest_stageflow.graders.base import Grader
from pytest_stageflow.promptfoo import builtin as promptfoo_targets
from pytest_stageflow.targets import builtin as builtin_targets
from pytest_stageflow.targets.base import Target


@dataclass(frozen=True)
class Registry:
    """Grader classes by their `type`, and target classes by their `kind`."""

    graders: Mapping[str, type[Grader]]
    targets: Mapping[str, type[Target]]


def register_builtins(manager: pluggy.PluginManager) -> None:
    """Built-in types come in through the same hooks as users' do."""
    for module in (builtin_graders, builtin_targets, promptfoo_targets):
        if not manager.is_registered(module):
            manager.register(module)


def builtin_types() -> Registry:
    """The types that there are without any plugin or conftest."""
    targets = builtin_targets.pytest_stageflow_targets()
    targets |= promptfoo_targets.pytest_stageflow_targets()
    return Registry(builtin_graders.pytest_stageflow_graders(), targets)


def gather_types(hook: Any) -> Registry:
    """Ask every plugin, and every conftest that `hook` reaches, for its types."""
    return Registry(
        _merged(hook.pytest_stageflow_graders(), Grader, "pytest_stageflow_graders"),
        _merged(hook.pytest_stageflow_targets(), Target, "pytest_stageflow_targets"),
    )


def _merged(answers: list[Any], base: type, hook: str) -> LazyTypes:
    """The nearest conftest wins, so a built-in that is added later never displaces a user's."""
    fix = f'return {{"name": Class}}, with a subclass of pytest_stageflow.{base.__name__}'
    types = LazyTypes()
    for answer in reversed(answers):
        if isinstance(answer, LazyTypes):  # ours, which checking would import
            types |= answer
            continue
        if not isinstance(answer, Mapping):
            raise SuiteError(f"{hook} returned a {type(answer).__name__}", fix)
        for name, kind in answer.items():
            if not (isinstance(kind, type) and issubclass(kind, base)):
                raise SuiteError(f'{hook} gave {kind!r} for "{name}"', fix)
            if inspect.isabstract(kind):
                lacking = ", ".join(kind.__abstractmethods__)  # type: ignore[attr-defined]
                raise SuiteError(f'{kind.__name__} has no method "{lacking}"', "write it")
        types.update(answer)
    return types
