"""JSON Schemas that accept here what promptfoo's validator accepts."""

from typing import Any

from pytest_stageflow.core.errors import Location, SuiteError
from pytest_stageflow.matching.schemas import JsonSchema

_DRAFT_7 = "http://json-schema.org/draft-07/schema#"
_DATE = r"\d{4}-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])"
_TIME = r"([01]\d|2[0-3]):[0-5]\d:([0-5]\d|60)(\.\d+)?([Zz]|[+-]\d\d(:?\d\d)?)"
# `format` is checked there and not here, so the usual ones become patterns.
_FORMATS = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}[Tt ]{_TIME}",
    "email": r"[\w!#$%&'*+/=?^`{|}~-]+(\.[\w!#$%&'*+/=?^`{|}~-]+)*@([A-Za-z0-9-]+\.)+[A-Za-z0-9-]+",
    "uri": r"[A-Za-z][A-Za-z0-9+.-]*:[!-~]+",
    "uuid": r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}",
}
_HOLD_DATA = ("const", "enum", "default", "examples")
_HOLD_NAMES = ("properties", "patternProperties", "$defs", "definitions")


def carried_schema(schema: Any, where: Location) -> Any:
    draft_7_only: list[str] = []
    carried = _carried(schema, draft_7_only)
    if draft_7_only and isinstance(carried, dict):
        carried = {"$schema": _DRAFT_7, **carried}
    try:
        JsonSchema(carried, where)
    except SuiteError as error:
        raise SuiteError(error.problem, error.fix) from None  # the assertion's line is better
    return carried


def _carried(schema: Any, draft_7_only: list[str]) -> Any:
    if isinstance(schema, list):
        return [_carried(item, draft_7_only) for item in schema]
    if not isinstance(schema, dict):
        return schema
    made: dict[str, Any] = {}
    for key, value in schema.items():
        if key in _HOLD_NAMES and isinstance(value, dict):
            made[key] = {name: _carried(part, draft_7_only) for name, part in value.items()}
        else:
            made[key] = value if key in _HOLD_DATA else _carried(value, draft_7_only)
    if isinstance(made.get("type"), str):
        made["type"] = made["type"].lower()  # Gemini's tools have it in capitals
    if "dependencies" in made or isinstance(made.get("items"), list):
        draft_7_only.append("keyword")
    if made.pop("nullable", False) and isinstance(made.get("type"), str):
        made["type"] = [made["type"], "null"]
    if isinstance(form := made.pop("format", None), str):
        if form not in _FORMATS or "pattern" in made:
            raise SuiteError(f'the format "{form}" is not checked here', "write it as a pattern")
        made["pattern"] = f"^{_FORMATS[form]}$"
    return made


def tool_calls_schema(tools: list[Any]) -> dict[str, Any]:
    """Of one or more calls, each with the `name` of a function and `arguments` that suit it."""
    functions = [tool["function"] for tool in tools if isinstance(tool.get("function"), dict)]
    if len(functions) < len(tools):
        raise SuiteError("calls of a provider's own tools cannot be validated")
    calls = [
        {
            "properties": {
                "name": {"const": each.get("name")},
                "arguments": each.get("parameters", {}),
            }
        }
        for each in functions
    ]
    return {"type": "array", "minItems": 1, "items": {"anyOf": calls}}
