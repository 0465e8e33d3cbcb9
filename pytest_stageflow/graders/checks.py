"""One operator applied to the values at a path, for `field` and its relatives."""

import json
from typing import Annotated, Any, Literal

from pydantic import WithJsonSchema, model_validator

from pytest_stageflow.core.cases import Case
from pytest_stageflow.core.data import plain, show
from pytest_stageflow.core.errors import Location, SuiteError
from pytest_stageflow.core.options import Options
from pytest_stageflow.graders.base import UnreadableError, fill
from pytest_stageflow.matching.paths import MISSING
from pytest_stageflow.matching.patterns import TextPattern
from pytest_stageflow.matching.spellings import has_text, same_text
from pytest_stageflow.readers.files import format_of
from pytest_stageflow.suite.datasets import TABLE_SUFFIXES
from pytest_stageflow.suite.fields import reader
from pytest_stageflow.suite.templates import Template

_NUMBER_OPS = ("gte", "lte", "length_gte", "length_lte")
_JSON_HINT = "if that comes from a table, name its column NAME:json"


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def equal_as_json(found: Any, wanted: Any) -> bool:
    """Python's `==`, except that true is not 1, and that texts are compared by `same_text`."""
    if isinstance(found, str) and isinstance(wanted, str):
        return same_text(found, wanted)
    if isinstance(found, dict) and isinstance(wanted, dict):
        keys = {_key_as_found(key, found): key for key in wanted}
        if len(found) != len(wanted) or keys.keys() != found.keys():
            return False
        return all(equal_as_json(found[own], wanted[key]) for own, key in keys.items())
    if isinstance(found, list) and isinstance(wanted, list):
        return len(found) == len(wanted) and all(map(equal_as_json, found, wanted))
    return isinstance(found, bool) == isinstance(wanted, bool) and bool(found == wanted)


def _key_as_found(key: str, found: dict[str, Any]) -> str:
    if key in found:
        return key
    return next((own for own in found if equal_as_json(own, key)), key)


def json_hint(found: Any, wanted: Any) -> str:
    """Points out that the two differ only in that a table's cell is text."""
    if isinstance(found, dict) and isinstance(wanted, dict):
        return next(filter(None, (json_hint(found.get(key), wanted[key]) for key in wanted)), "")
    try:
        is_same = isinstance(wanted, str) and equal_as_json(found, json.loads(wanted))
    except ValueError:
        return ""
    return f"; {show(wanted, 40)} is text: {_JSON_HINT}" if is_same else ""


def refuse_text_for_json(found: Any, wanted: Any, case: Case) -> None:
    """For a check that two values differ, which a table's text would always pass."""
    is_from_table = case.where is not None and format_of(case.where.path) in TABLE_SUFFIXES
    if is_from_table and (hint := json_hint(found, wanted)) and _equal_once_parsed(found, wanted):
        problem = f"{show(found, 60)} differs from {show(wanted, 60)} only in its type"
        raise SuiteError(problem, hint.removeprefix("; "), case.where)


def _equal_once_parsed(found: Any, wanted: Any) -> bool:
    """Whether the two would be equal if the texts in `wanted` were read as JSON."""
    if isinstance(found, dict) and isinstance(wanted, dict):
        same_keys = found.keys() == wanted.keys()
        return same_keys and all(_equal_once_parsed(found[key], wanted[key]) for key in found)
    return equal_as_json(found, wanted) or bool(json_hint(found, wanted))


def _value(value: Any, where: Location) -> Any:
    if isinstance(value, list) and any(map(_is_template, value)):
        raise SuiteError("a list cannot hold a template", 'write value: "{{ [expected.a, 2] }}"')
    return Template(value, where) if _is_template(value) else plain(value)


def _is_template(value: Any) -> bool:
    return isinstance(value, str) and "{{" in value and "}}" in value


class Check(Options):
    """An operator, and the value or template that it compares with."""

    op: Literal[
        "exists",
        "not_empty",
        "equals",
        "not_equals",
        "contains",
        "matches",
        "gte",
        "lte",
        "between",
        "in",
        "length_gte",
        "length_lte",
    ]
    value: Annotated[Any, reader(_value), WithJsonSchema({})] = None

    @property
    def is_limit(self) -> bool:
        return self.op in ("not_equals", "lte", "length_lte")

    @property
    def only_asks_for_presence(self) -> bool:
        return self.op in ("exists", "not_empty", "length_gte")

    @model_validator(mode="after")
    def _has_its_value(self) -> "Check":
        if self.op not in ("exists", "not_empty") and "value" not in self.model_fields_set:
            raise SuiteError(f'"{self.op}" needs a value', 'add "value"')
        if self.op in ("exists", "not_empty") and self.value not in (None, True):
            raise SuiteError(f'"{self.op}" takes no value', 'remove "value"')
        if not isinstance(self.value, Template):
            _validate_operand(self.op, self.value)
        return self

    def operand(self, case: Case) -> Any:
        """The value to compare with in this case."""
        if not isinstance(self.value, Template):
            return self.value
        value = fill(self.value, case)
        try:
            _validate_operand(self.op, value)
        except SuiteError as error:
            raise SuiteError(error.problem, _JSON_HINT, case.where) from None
        return value

    def miss(self, name: str, values: list[Any], case: Case, *, is_negated: bool) -> str | None:
        """Why the check does not hold for the values found at `name`, if it does not."""
        operand = self.operand(case)
        if not values and not self.op.startswith("length"):
            raise UnreadableError(f"{name} matches nothing: the list is empty")
        wants_other = self.op == ("equals" if is_negated else "not_equals")
        for value in values or [[]]:
            if value is MISSING:
                raise UnreadableError(f"{name} is missing")
            if wants_other and isinstance(self.value, Template):
                refuse_text_for_json(value, operand, case)
            holds = _holds(self.op, value, operand)
            wanted = f"{self.op} {show(operand)}" if "value" in self.model_fields_set else self.op
            if holds is None:
                raise UnreadableError(f"{name} is {show(value)}, which does not suit {wanted}")
            if not holds:
                size = f" (length {len(value)})" if self.op.startswith("length") else ""
                return f"{name} is {show(value)}{size}; wanted {wanted}{json_hint(value, operand)}"
        return None


def _validate_operand(op: str, value: Any) -> None:
    is_range = isinstance(value, list) and len(value) == 2 and all(map(is_number, value))
    if op in _NUMBER_OPS and not is_number(value):
        should_be = "a number"
    elif op == "between" and not (is_range and value[0] <= value[1]):
        should_be = "[low, high]"
    elif op == "in" and not isinstance(value, list):
        should_be = "a list"
    elif op in ("contains", "matches") and value == "":
        should_be = "something to look for"
    elif op == "matches" and not isinstance(value, str):
        should_be = "a regular expression"
    else:
        if op == "matches":
            TextPattern(value)
        return
    raise SuiteError(f'"{op}" cannot take {show(value, 60)}', f"make the value {should_be}")


def _matches(text: str, pattern: str) -> bool:
    return TextPattern(pattern).search(text) is not None


def _holds(op: str, value: Any, operand: Any) -> bool | None:
    """None where the value is of a kind that the operator cannot judge."""
    if op in ("exists", "not_empty"):
        return value is not None and (op == "exists" or value not in ("", [], {}))
    if op in ("equals", "not_equals"):
        return equal_as_json(value, operand) == (op == "equals")
    if op == "in":
        return any(equal_as_json(value, choice) for choice in operand)
    if op == "contains" and isinstance(value, list):
        return any(equal_as_json(item, operand) for item in value)
    if op in ("contains", "matches"):
        if not isinstance(value, str) or not isinstance(operand, str):
            return None
        return has_text(value, operand) if op == "contains" else _matches(value, operand)
    if op.startswith("length"):
        value = len(value) if isinstance(value, str | list) else None
    if not is_number(value):
        return None
    if op == "between":
        return bool(operand[0] <= value <= operand[1])
    return bool(value >= operand if op.endswith("gte") else value <= operand)
