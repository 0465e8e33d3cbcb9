"""What a hook is told of a tool's result, and what its exit status and output mean to Claude Code.

It drops a JSON answer whole if any part has the wrong shape, so this reader is as strict.
"""

import json
import re
from dataclasses import dataclass, field
from typing import Any, Literal, NoReturn

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel

from pytest_stageflow.calls.apis.fields import content_text, get
from pytest_stageflow.core.data import as_text, clip
from pytest_stageflow.core.output import json_in
from pytest_stageflow.workspace.processes import Ended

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


_STRICTEST_FIRST = ("deny", "defer", "ask", "allow", "")
_BLOCKED = "A hook blocked this call."
# Python, dash, Perl and uv with no script to run, and a shell with a command that it cannot parse.
_NOT_STARTED = re.compile(
    r"^(\S+: can't open file '|\S*sh: 0: (cannot|Can't) open |Can't open perl script "
    r"|error: Failed to spawn: |\S*sh: -c: line \d+: |\S*sh: \d+: Syntax error: )",
    re.MULTILINE,
)
_NOT_FOUND = re.compile(r"^\S*sh: .*: (command )?not found$", re.MULTILINE)


@dataclass
class Ruling:
    """What hooks made of a tool call."""

    decision: str = ""  # "deny", "defer", "ask", "allow", or "" for no opinion
    reason: str = ""
    notes: list[str] = field(default_factory=list)  # for the model, after the tool's result
    args: dict[str, Any] | None = None  # for the tool, in place of the model's
    output: Any = None  # for the model, in place of the tool's
    ends_turn: bool = False
    warnings: list[str] = field(default_factory=list)  # for the user; each goes on from "a hook"


class _Part(BaseModel):
    """A key may be left out, but may not be null. Unknown keys are ignored."""

    model_config = ConfigDict(strict=True, defer_build=True, alias_generator=to_camel)


class _BeforeTool(_Part):
    hook_event_name: Literal["PreToolUse"]
    permission_decision: str = Field(default="", pattern="^(allow|deny|ask|defer)$")
    permission_decision_reason: str = ""
    updated_input: dict[str, Any] = Field(default_factory=dict)
    additional_context: str = ""


class _AfterTool(_Part):
    hook_event_name: Literal["PostToolUse"]
    updated_tool_output: Any = None
    updated_mcp_output: Any = Field(default=None, alias="updatedMCPToolOutput")
    additional_context: str = ""


class _Answer(_Part):
    goes_on: bool = Field(default=True, alias="continue")
    stop_reason: str = ""
    suppress_output: bool = False
    system_message: str = ""
    decision: str = Field(default="", pattern="^(approve|block)$")
    reason: str = ""
    hook_specific_output: dict[str, Any] = Field(default_factory=dict)


def did_not_start(stderr: str) -> bool:
    """Whether an exit status of 2 came from an interpreter, and so is no hook's ruling."""
    return _NOT_STARTED.search(stderr) is not None


def read_ruling(event: str, tool: str, ended: Ended, command: str) -> Ruling:
    """One hook's ruling. Its JSON counts whatever the exit status, and a status of 2 denies."""
    # JavaScript's trim() also removes a byte order mark.
    stdout, stderr = ended.stdout.lstrip("\ufeff").strip(), ended.stderr.strip()
    last_words = clip(stderr.rpartition("\n")[2], 200) or command
    if ended.code is None:
        return Ruling(warnings=[f"ran out of time, and blocked nothing: {last_words}"])
    if stdout.startswith("{") and get(json_in(stdout.partition("\n")[0]), "async") is True:
        return Ruling(warnings=['answered with "async", and so blocked nothing'])
    ruling, problem = None, ""
    try:
        ruling = _from_json(event, tool, stdout)
    except (ValueError, RecursionError) as error:
        problem = _why_unreadable(error)
    if ended.code == 2 and not did_not_start(stderr):
        ruling = ruling or Ruling()
        if ruling.decision != "deny":
            ruling.decision, ruling.reason = "deny", stderr or _BLOCKED
    if ruling is not None:
        return ruling
    if problem:
        said = f"{problem}: {clip(stdout, 200)}"
        return Ruling(warnings=[f"gave an answer that cannot be read, and blocked nothing: {said}"])
    if ended.code != 0:
        crash = f"crashed with exit {ended.code}"
        return Ruling(warnings=[f"{crash}, and blocked nothing: {last_words}"])
    if missing := _NOT_FOUND.search(stderr):
        return Ruling(warnings=[f"lacked a command, and blocked nothing: {clip(missing[0], 200)}"])
    return Ruling()


def strictest(rulings: list[Ruling]) -> Ruling:
    """The joint ruling of the hooks that met one call.

    Among equals Claude Code takes the hook that ends last. Here the first in the file wins, so
    that a trial can be replayed.
    """
    winner = min(rulings, key=lambda ruling: _STRICTEST_FIRST.index(ruling.decision))
    joint = Ruling(winner.decision, winner.reason)
    for ruling in rulings:
        joint.notes += ruling.notes
        joint.warnings += ruling.warnings
        joint.ends_turn |= ruling.ends_turn
    for part in ("args", "output"):
        rewrites = [getattr(each, part) for each in rulings if getattr(each, part) is not None]
        if rewrites:
            setattr(joint, part, rewrites[0])
        if any(rewrite != rewrites[0] for rewrite in rewrites):
            joint.warnings.append("rewrote what another did too; Claude Code keeps only the slower")
    return joint


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


def _from_json(event: str, tool: str, stdout: str) -> Ruling | None:
    """None for plain text. Raises ValueError for an answer that Claude Code would drop."""
    if not stdout.startswith("{"):
        if re.search(r'"(hookSpecificOutput|decision)"\s*:', stdout):
            raise ValueError("the JSON object must be all that it prints")
        return None
    data = json.loads(stdout, parse_constant=_refuse_constant)
    answer = _Answer.model_validate(data)
    ruling = Ruling(ends_turn=not answer.goes_on)
    if answer.decision == "block":
        ruling.decision, ruling.reason = "deny", answer.reason or _BLOCKED
    elif answer.decision == "approve":
        ruling.decision = "allow"
    if ruling.ends_turn:
        said = f": {clip(answer.stop_reason, 200)}" if answer.stop_reason else ""
        ruling.warnings.append(f'ended the turn with "continue": false, which denies no call{said}')
    for key in ("permissionDecision", "updatedInput", "additionalContext", "updatedToolOutput"):
        if key in data:
            ruling.warnings.append(f"gave {key}, which counts only inside hookSpecificOutput")
    if "hookSpecificOutput" in data and event == "PreToolUse":
        _add_before(ruling, _BeforeTool.model_validate(answer.hook_specific_output), answer)
    elif "hookSpecificOutput" in data:
        _add_after(ruling, _AfterTool.model_validate(answer.hook_specific_output), tool)
    return ruling


def _add_before(ruling: Ruling, own: _BeforeTool, answer: _Answer) -> None:
    if own.permission_decision == "deny":
        ruling.decision, ruling.reason = "deny", own.permission_decision_reason or _BLOCKED
    elif own.permission_decision and answer.decision != "block":
        ruling.decision = own.permission_decision
    if "updated_input" in own.model_fields_set:
        ruling.args = own.updated_input
    if own.additional_context:
        ruling.notes.append(own.additional_context)


def _add_after(ruling: Ruling, own: _AfterTool, tool: str) -> None:
    ruling.output = own.updated_tool_output
    if ruling.output is None and tool.startswith("mcp__"):
        ruling.output = own.updated_mcp_output
    if own.additional_context:
        ruling.notes.append(own.additional_context)


def _why_unreadable(error: Exception) -> str:
    if not isinstance(error, ValidationError):
        return clip(str(error), 100)
    first = error.errors()[0]
    if first["type"] == "missing":
        return f'"{first["loc"][0]}" is missing'
    # pydantic starts its messages with "Input should" or "String should".
    return f'"{first["loc"][0]}" {first["msg"].partition(" ")[2]}'
