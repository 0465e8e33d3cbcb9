"""A tool's request as data: what graders see of it, and what a replay matches it by."""

import hashlib
import json
import re
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qs, urlsplit

from pytest_stageflow.capture.exchanges import HttpRequest
from pytest_stageflow.capture.replay.lookup import address_of
from pytest_stageflow.capture.tools.options import FUNCTION_CALL

HTTP = "HTTP"
FUNCTION = "function"
_READING_METHODS = ("GET", "HEAD", "OPTIONS")


@dataclass(frozen=True)
class ToolRequest:
    """`name` is what it is called unless the suite names it. `fields` are matched and stored."""

    api: str
    address: str
    name: str
    args: Any
    fields: dict[str, Any]
    writes: bool


def read_tool_request(sent: HttpRequest) -> ToolRequest:
    if sent.method == FUNCTION_CALL:
        name, args = sent.url.rpartition(":")[2], json.loads(sent.body)
        fields = {"function": name, "args": _sorted(args)}
        return ToolRequest(FUNCTION, "", name, args, fields, writes=True)
    method, url = sent.method.upper(), urlsplit(sent.url)
    address, path = address_of(sent.url), url.path or "/"
    if sent.stable_url:
        address, _, path = sent.stable_url.partition("?")[0].partition("}")
        address += "}"
    query = _form(url.query)
    fields = {"method": method, "path": path}
    if query:
        fields["query"] = _sorted(query)
    args = query
    if sent.body:
        args = _body(sent)
        fields["body"] = _sorted(args)
    name = f"{method} {url.path or '/'}"
    is_sign_in = isinstance(args, dict) and "grant_type" in args  # it asks for an OAuth token
    writes = method not in _READING_METHODS and not is_sign_in
    return ToolRequest(HTTP, address, name, args, fields, writes)


def _body(sent: HttpRequest) -> Any:
    content_type, body = sent.header("content-type"), sent.body
    if boundary := re.search(r'boundary="?([^";]+)', content_type):
        body = body.replace(boundary[1].encode(), b"boundary")  # it is drawn anew each time
    try:
        text = body.decode()
    except UnicodeDecodeError:
        return {"bytes": len(body), "sha256": hashlib.sha256(body).hexdigest()}
    try:
        data = json.loads(text)
        json.dumps(data, ensure_ascii=False, allow_nan=False).encode()  # as a file must hold it
    except (ValueError, RecursionError):
        return _form(text) if "x-www-form-urlencoded" in content_type else text
    return data


def _form(text: str) -> dict[str, Any]:
    pairs = parse_qs(text, keep_blank_values=True).items()
    return {name: values[0] if len(values) == 1 else values for name, values in pairs}


def _sorted(data: Any) -> Any:
    """A service, unlike a model, does not care in which order an object's keys come."""
    return json.loads(json.dumps(data, sort_keys=True))
