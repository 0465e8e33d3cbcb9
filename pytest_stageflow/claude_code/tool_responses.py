"""A tool's result as a `PostToolUse` hook gets it, and as `updatedToolOutput` must give it back."""

from typing import Any

from pytest_stageflow.calls.apis.fields import content_text
from pytest_stageflow.core.data import as_text

_NUMBER = (int, float)
# The keys without which Claude Code ignores a replacement, and the model gets the original.
_REQUIRED: dict[str, dict[str, Any]] = {
    "Bash": {"stdout": str, "stderr": str, "interrupted": bool},
    "Read": {
        "type": str,
        "file": {
            "filePath": str,
            "content": str,
            "numLines": _NUMBER,
            "startLine": _NUMBER,
            "totalLines": _NUMBER,
        },
    },
    "Glob": {"filenames": list, "numFiles": _NUMBER, "durationMs": _NUMBER, "truncated": bool},
    "Grep": {"filenames": list, "numFiles": _NUMBER},
}
_NO_FILES = ("No files found.", "No matches found.")


def tool_response(tool: str, args: dict[str, Any], result: str) -> Any:
    """The `tool_response` of a call that gave this text."""
    path = args.get("file_path")
    lines = [] if result in _NO_FILES else result.split("\n")
    files = {"filenames": lines, "numFiles": len(lines)}
    if tool in ("Bash", "bash"):
        return {"stdout": result, "stderr": "", "interrupted": False, "isImage": False}
    if tool == "Read":
        start = args.get("offset") if isinstance(args.get("offset"), int) else 1
        counts = {"numLines": len(lines), "startLine": start, "totalLines": len(lines)}
        return {"type": "text", "file": {"filePath": path, "content": result, **counts}}
    if tool == "Write":
        return {"filePath": path, "content": args.get("content")}
    if tool == "Edit":
        change = {"oldString": args.get("old_string"), "newString": args.get("new_string")}
        return {"filePath": path, **change, "replaceAll": bool(args.get("replace_all"))}
    if tool == "Glob":
        return {**files, "durationMs": 0, "truncated": False}
    if tool == "Grep":
        mode = args.get("output_mode") or "files_with_matches"
        if mode == "files_with_matches":
            return {"mode": mode, **files}
        return {"mode": mode, "filenames": [], "numFiles": 0, "content": "\n".join(lines)}
    if tool == "Skill":
        return {"success": True, "commandName": args.get("skill")}
    if tool.startswith("mcp__"):
        return [{"type": "text", "text": result}]
    return result


def replaced_result(tool: str, output: Any) -> str | None:
    """The text for the model from a hook's `updatedToolOutput`, or None if that is ignored."""
    tool = "Bash" if tool == "bash" else tool
    if tool in ("Write", "Edit", "Skill") or not _has_shape(output, _REQUIRED.get(tool, object)):
        return None
    if tool == "Bash":
        return "\n".join(filter(None, [output["stdout"], output["stderr"]])) or "[no output]"
    if tool == "Read":
        return str(output["file"]["content"]) or "[no lines]"
    if tool == "Grep" and output.get("mode") in ("content", "count"):
        return str(output.get("content") or "No matches found.")
    if tool in ("Glob", "Grep"):
        return "\n".join(map(str, output["filenames"])) or "No files found."
    if tool.startswith("mcp__") and isinstance(output, list):
        return content_text(output)
    return as_text(output)


def _has_shape(value: Any, shape: Any) -> bool:
    if not isinstance(shape, dict):
        return isinstance(value, shape)
    if not isinstance(value, dict):
        return False
    return all(_has_shape(value.get(key), inner) for key, inner in shape.items())
