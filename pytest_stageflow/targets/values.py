"""An output that is one value, which is either text or data."""

from typing import Any

from pydantic import PrivateAttr

from pytest_stageflow.core.data import compact_json
from pytest_stageflow.core.output import Output


def compact(value: Any) -> str:
    """Text as it is, and data as JavaScript would write it."""
    if isinstance(value, str):
        return value
    return compact_json(value)


class ValueOutput(Output):
    """What a provider or a transform returned. Data is both `payload` and, as JSON, the reply."""

    _is_data: bool = PrivateAttr(False)
    _metadata: Any = PrivateAttr(None)

    @classmethod
    def of(cls, value: Any, metadata: Any = None, **fields: Any) -> "ValueOutput":
        is_data = not isinstance(value, str)
        output = cls(final_reply=compact(value), payload=value if is_data else None, **fields)
        output._is_data, output._metadata = is_data, metadata
        return output
