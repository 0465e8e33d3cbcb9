"""SDKs' objects as plain data. No SDK is imported: each is known by its methods."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python


def plain_data(value: Any) -> Any:
    """A copy made of JSON's types. An object that has no such form becomes its text."""
    if value is None or type(value) in (str, int, float, bool):
        return value
    if isinstance(value, Mapping):
        return {str(key): plain_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain_data(item) for item in value]
    if isinstance(value, Iterator):
        return str(value)  # reading it would use it up
    fields = _fields(value)
    if fields is not None:
        return plain_data(fields)
    return to_jsonable_python(value, bytes_mode="base64", serialize_unknown=True)


def _fields(value: Any) -> Any:
    kind = type(value)
    if hasattr(kind, "all_messages"):  # the result of a pydantic-ai run
        return {"messages": value.all_messages(), "output": getattr(value, "output", None)}
    if hasattr(kind, "to_input_list"):  # the result of an OpenAI Agents SDK run
        return {"messages": value.to_input_list(), "final_output": value.final_output}
    if hasattr(kind, "to_input_item"):  # one item of such a run
        return value.raw_item
    if isinstance(value, BaseModel):
        return dict(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return None


def is_run_result(value: Any) -> bool:
    """Whether this is what an agent framework returns for a whole run."""
    return hasattr(type(value), "all_messages") or hasattr(type(value), "to_input_list")
