"""What the APIs' modules share: editing texts, and building the parts of OpenAI's chat form."""

import json
from typing import Any

from pytest_stageflow.calls.apis.fields import Data, get
from pytest_stageflow.calls.apis.protocol import Edit, Tool, UntranslatableError
from pytest_stageflow.calls.types import Reply, ToolRequest
from pytest_stageflow.core.data import as_text, digest, show


def without_nulls(data: Data) -> Data:
    return {name: value for name, value in data.items() if value is not None}


def edit_content(holder: Data, key: str, edit: Edit) -> None:
    """Edits a field that is text, or a list of typed parts."""
    content = holder.get(key)
    if isinstance(content, str):
        holder[key] = edit(content)
    if not isinstance(content, list) or not content:
        return
    kept = []
    for part in content:
        if isinstance(get(part, "text"), str) and part["text"].strip():
            part["text"] = edit(part["text"])
            if not part["text"].strip():
                continue  # Anthropic refuses a blank part
        elif get(part, "type") == "tool_result":
            edit_content(part, "content", edit)
        kept.append(part)
    holder[key] = kept or ""


def edit_descriptions(definition: Any, edit: Edit) -> None:
    """Edits the descriptions of tools, and those of their parameters."""
    if isinstance(definition, list):
        for item in definition:
            edit_descriptions(item, edit)
    elif isinstance(definition, dict):
        for key, value in definition.items():
            if key == "description" and isinstance(value, str):
                definition[key] = edit(value)
            elif key == "properties" and isinstance(value, dict):
                edit_descriptions(list(value.values()), edit)
            elif key not in ("const", "default", "enum", "examples"):  # these hold data
                edit_descriptions(value, edit)


def refuse_fields(body: Data, *names: str) -> None:
    for name in names:
        if get(body, name):
            raise UntranslatableError(f'the request\'s "{name}"')


def unknown_part(part: Any) -> UntranslatableError:
    return UntranslatableError(f"this part of the request, {show(part, 100)},")


def text_part(text: str) -> Data:
    return {"type": "text", "text": text}


def image_part(url: str) -> Data:
    return {"type": "image_url", "image_url": {"url": url}}


def inline_part(media_type: str, base64: str) -> Data:
    url = f"data:{media_type};base64,{base64}"
    if media_type.startswith("image/"):
        return image_part(url)
    if media_type == "application/pdf":
        return {"type": "file", "file": {"file_data": url, "filename": "document.pdf"}}
    raise UntranslatableError(f"an attachment of type {media_type}")


def chat_message(role: str, parts: list[Data], calls: list[Data] | None = None) -> Data:
    """Content that is only text is given as a string, which every server takes."""
    content: Any = parts
    if all(part["type"] == "text" for part in parts):
        content = "\n".join(part["text"] for part in parts)
    if calls:
        return {"role": role, "content": content or None, "tool_calls": calls}
    return {"role": role, "content": content}


def chat_call(call_id: str, name: str, arguments: Any) -> Data:
    function = {"name": name, "arguments": as_text(arguments)}
    return {"id": call_id, "type": "function", "function": function}


def chat_result(call_id: str, parts: list[Data]) -> Data:
    return {**chat_message("tool", parts), "tool_call_id": call_id}


def chat_tools(tools: list[Tool]) -> list[Data]:
    definitions = []
    for tool in tools:
        if tool.parameters is None:
            raise UntranslatableError(f'the provider\'s own tool "{tool.name}"')
        function = {"name": tool.name, "parameters": tool.parameters}
        if tool.description:
            function["description"] = tool.description
        definitions.append({"type": "function", "function": function})
    return definitions


def no_parameters() -> Data:
    return {"type": "object", "properties": {}}


def forced_tool(name: str) -> Data:
    return {"type": "function", "function": {"name": name}}


def schema_format(schema: Data) -> Data:
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}


def arguments_object(call: ToolRequest) -> Data:
    """A call's arguments, for an API in which they are an object and not text."""
    if not isinstance(call.args, dict):
        raise UntranslatableError(f"a call of {call.name} whose arguments are no JSON object")
    return call.args


def made_id(prefix: str, reply: Reply, body: Data) -> str:
    """An id that a replay gives again, since apps send ids back in their later requests."""
    said = [reply.text, [call.model_dump() for call in reply.tool_calls], body]
    return prefix + digest(said)[:24]


def json_bytes(data: Any) -> bytes:
    return json.dumps(data, separators=(",", ":")).encode()
