"""The data stream of Vercel's AI SDK up to version 4: lines of a code, a colon and JSON."""

import json
import re
from typing import Any

from pytest_stageflow.calls.apis.protocol import BROKE_OFF
from pytest_stageflow.core.data import as_text, show
from pytest_stageflow.core.errors import TrialError

_PART = re.compile(r'[03g]:"|[28]:\[|[9a-fh-k]:\{')
_TEXT, _ERROR, _CALL, _RESULT, _STEP_END, _END, _STEP_START = "039aedf"


def is_data_stream(text: str) -> bool:
    """It is sent as plain text, and proxies drop the header that names it."""
    return _PART.match(text) is not None and "\n" in text


def read_data_stream(text: str) -> tuple[list[dict[str, Any]], list[Any]]:
    """The stream as chat messages, and the parts that say how it ended."""
    parts = [_part(line) for line in text.split("\n") if line.strip()]
    codes = [code for code, _ in parts]
    # A stream of text alone has no steps, and need not mark its end.
    if _END not in codes and {_STEP_START, _STEP_END, _CALL} & set(codes):
        raise TrialError(BROKE_OFF)
    calls, results, said = [], [], ""
    for code, value in parts:
        if code == _ERROR or (code == _END and value.get("finishReason") == "error"):
            raise TrialError(f"the stream reported an error: {show(value, 300)}")
        if code == _TEXT:
            said += value  # the user sees the text of all steps as one message
        elif code == _CALL:
            calls.append(value)
        elif code == _RESULT:
            result = as_text(value.get("result"))
            results.append(
                {"role": "tool", "tool_call_id": value.get("toolCallId"), "content": result}
            )
    asked = {"role": "assistant", "tool_calls": calls}
    chat = [asked, *results, {"role": "assistant", "content": said}]
    return chat, [value for code, value in parts if code == _END]


def _part(line: str) -> tuple[str, Any]:
    try:
        if _PART.match(line):
            return line[0], json.loads(line[2:])
    except (ValueError, RecursionError):
        pass
    raise TrialError(f"a part of the stream is cut off, or is broken JSON: {show(line, 200)}")
