"""The model APIs as they are on the wire. Pure functions: no I/O, no litellm and no SDK.

    request = recognise("POST", url, body)
    if isinstance(request, ModelRequest):
        request = request.with_model("gpt-4o-mini")
        ...  # send request.content to request.url
        response = read_response(request, status, received)

- `routes` tells model calls from other traffic.
- `requests` reads and edits a request, and gives it in OpenAI's chat form.
- `responses` reads a response, and writes a `Reply` or an error as one.
- `tool_calls` finds the tool calls, with their results, in a trial's model calls.
- `apis/` has a module for each API. Each follows a protocol in `protocol`.

Bodies are given whole, and after any Content-Encoding has been undone.
"""

from pytest_stageflow.calls.apis.protocol import ChatRequest, Tool, UntranslatableError
from pytest_stageflow.calls.wire.requests import ModelRequest
from pytest_stageflow.calls.wire.responses import (
    HttpResponse,
    ModelResponse,
    read_response,
    write_error,
    write_response,
)
from pytest_stageflow.calls.wire.routes import SideCall, UnreadCall, may_be_model_call, recognise
from pytest_stageflow.calls.wire.tool_calls import tool_steps

__all__ = [
    "ChatRequest",
    "HttpResponse",
    "ModelRequest",
    "ModelResponse",
    "SideCall",
    "Tool",
    "UnreadCall",
    "UntranslatableError",
    "may_be_model_call",
    "read_response",
    "recognise",
    "tool_steps",
    "write_error",
    "write_response",
]
