"""A chat that a dataset holds, and images and PDFs, made ready to send to a model."""

import base64
from pathlib import Path
from typing import Any

from pytest_stageflow.calls.messages.reading import is_openai_chat, read_messages, read_part
from pytest_stageflow.calls.messages.writing import as_openai_chat
from pytest_stageflow.calls.types import UnreadableCallError
from pytest_stageflow.core.data import show
from pytest_stageflow.core.errors import SuiteError
from pytest_stageflow.readers.files import read_bytes, require_file

_SIGNATURES = {
    b"\x89PNG": "image/png",
    b"\xff\xd8\xff": "image/jpeg",
    b"GIF8": "image/gif",
    b"%PDF": "application/pdf",
}


def media_type(path: Path) -> str:
    """The file's media type, from its first bytes."""
    with require_file(path).open("rb") as file:
        head = file.read(12)
    if head.startswith(b"RIFF") and head.endswith(b"WEBP"):
        return "image/webp"
    for signature, kind in _SIGNATURES.items():
        if head.startswith(signature):
            return kind
    fix = "attach PNG, JPEG, GIF, WebP or PDF files, and put text in the prompt"
    raise SuiteError(f"{path.name} is neither an image nor a PDF", fix)


def message_part(path: Path) -> dict[str, Any]:
    kind = media_type(path)
    url = f"data:{kind};base64,{base64.b64encode(read_bytes(path)).decode()}"
    if kind == "application/pdf":
        # A file's own name could give the answer away.
        return {"type": "file", "file": {"filename": "document.pdf", "file_data": url}}
    return {"type": "image_url", "image_url": {"url": url}}


_FORM = 'give a list such as [{"role": "user", "content": "Hello"}]'


def read_chat(value: Any) -> list[dict[str, Any]]:
    """OpenAI's messages as they are, and those of any other known shape converted to them."""
    if not isinstance(value, list) or not value:
        is_json_text = isinstance(value, str) and value.lstrip().startswith("[")
        fix = "name its column NAME:json" if is_json_text else _FORM
        raise SuiteError(f'"messages" should give a chat, not {show(value, 60)}', fix)
    entries = [_from_sharegpt(entry) for entry in value]
    try:
        messages = read_messages(entries)
    except UnreadableCallError as error:
        raise SuiteError(str(error), _FORM) from None
    if not messages:
        raise SuiteError(f"{show(value, 60)} is not a list of messages", _FORM)
    if is_openai_chat(entries) and all("role" in entry for entry in entries):
        # Parquet gives every message all the keys that any has. APIs refuse the empty ones.
        return [
            {key: part for key, part in entry.items() if part is not None or key == "content"}
            for entry in entries
        ]
    for part in (part for entry in entries for part in _parts(entry)):
        if isinstance(part, dict) and read_part(part) is None and "text" not in part:
            problem = f"a message holds {show(part, 60)}, which would not be sent"
            raise SuiteError(problem, "write the chat as OpenAI's messages")
    return as_openai_chat(messages)


def _from_sharegpt(entry: Any) -> Any:
    if isinstance(entry, dict) and "from" in entry and "value" in entry:
        role = "assistant" if entry["from"] == "gpt" else entry["from"]
        return {"role": role, "content": entry["value"]}
    return entry


def _parts(entry: dict[str, Any]) -> list[Any]:
    parts = entry.get("parts") or entry.get("content")
    return parts if isinstance(parts, list) else []
