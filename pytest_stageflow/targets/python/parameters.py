"""Where each parameter of the user's function gets its value."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from pytest_stageflow.core.cases import CASE_KEYS, Case
from pytest_stageflow.core.data import place, plain
from pytest_stageflow.core.errors import SuiteError, suggest
from pytest_stageflow.suite.loading import Preparation

_CASE_DATA = ("input", "case", "messages")


class Parameters:
    """A function's parameters, sorted by what fills them.

    Its target owns it. It is made during collection, and only read after that.
    """

    def __init__(
        self, function: Callable[..., Any], constants: dict[str, Any], preparation: Preparation
    ) -> None:
        every = inspect.signature(function).parameters.values()
        named = [each for each in every if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
        takes_any_name = any(each.kind is each.VAR_KEYWORD for each in every)
        _check_constants(constants, [each.name for each in named], takes_any_name, preparation)
        self._constants = constants
        self._positional = [each for each in named if each.kind is each.POSITIONAL_ONLY]
        self.case_data = [each.name for each in named if each.name in _CASE_DATA]
        others = [each for each in named if each.name not in (*_CASE_DATA, *constants)]
        required = [each.name for each in others if each.default is each.empty]
        if "expected" in required:
            raise SuiteError('a target cannot take "expected"', "leave the comparing to a grader")
        self.fixtures = [name for name in required if self._is_fixture(name, preparation)]
        self._required_keys = [name for name in required if name not in self.fixtures]
        self._optional_keys: list[str] = []
        # A function that only takes the input whole picks its own keys, so its defaults stand.
        if self._required_keys or not self.case_data:
            self._optional_keys = [each.name for each in others if each.name not in required]

    def _is_fixture(self, name: str, preparation: Preparation) -> bool:
        suite = preparation.suite
        inputs = [case.input for case in suite.cases if isinstance(case.input, dict)]
        if suite.settings.has_fixture is None:
            return not all(name in keys for keys in inputs) or not inputs
        problem = ""
        if suite.settings.has_fixture(name):
            if not self.case_data and any(name in keys for keys in inputs):
                problem = f'the parameter "{name}" gets the fixture, and not the input\'s key'
                fix = "rename the parameter and the key, if the key is meant"
        elif inputs:
            return False
        else:
            problem = f'no fixture is called "{name}", and the input has no keys'
            fix = 'to get the whole input, name the parameter "input"'
        if problem:
            preparation.warnings.append(SuiteError(problem, fix, suite.place_of("target")))
        return True

    def check(self, case: Case) -> None:
        """Raise SuiteError if the case lacks a key that the function cannot do without."""
        keys = case.input if isinstance(case.input, dict) else {}
        for name in self._required_keys:
            if name in keys:
                continue
            fix = "add the key, give the parameter a default, or set it in the target's args"
            if name in CASE_KEYS:
                fix = f'"{name}" is one of the case\'s own keys, so put it under "input"'
            unused = keys.keys() - {*self._required_keys, *self._optional_keys}
            problem = f'the function takes "{name}", which is no fixture and no key of this input'
            raise SuiteError(problem, suggest(name, unused, fix), case.where)

    def arguments(
        self, case: Case, chat: list[Any], fixtures: Mapping[str, Any]
    ) -> tuple[list[Any], dict[str, Any]]:
        """The positional and named arguments of one call."""
        keys = case.input if isinstance(case.input, dict) else {}
        of_case = {"input": case.input, "case": case, "messages": plain(chat)}
        named = plain(self._constants)  # a copy, since the function may change it
        named |= {name: of_case[name] for name in self.case_data}
        named |= {name: fixtures[name] for name in self.fixtures}
        for name in (*self._required_keys, *self._optional_keys):
            if name in keys:
                named[name] = keys[name]
        return [named.pop(each.name, each.default) for each in self._positional], named


def _check_constants(
    constants: dict[str, Any], names: list[str], takes_any_name: bool, preparation: Preparation
) -> None:
    suite = preparation.suite
    for name in constants:
        where = place(suite.spec.target.get("args"), name, suite.place_of("target"))
        if name in _CASE_DATA:
            raise SuiteError(f'"{name}" comes from the case', "remove it from args", where)
        if name not in names and not takes_any_name:
            fix = suggest(name, set(names) - set(_CASE_DATA)) or "remove it from args"
            raise SuiteError(f'the function has no parameter "{name}"', fix, where)
