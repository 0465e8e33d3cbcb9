"""Running `PreToolUse` and `PostToolUse` command hooks by Claude Code's protocol."""

import asyncio
import os
import shutil
from dataclasses import dataclass
from typing import Any

from pytest_stageflow.claude_code.hook_answers import (
    Ruling,
    read_ruling,
    replaced_result,
    strictest,
    tool_response,
)
from pytest_stageflow.claude_code.hook_files import Hook
from pytest_stageflow.claude_code.skills import PLUGIN_DATA
from pytest_stageflow.core.data import compact_json
from pytest_stageflow.core.errors import TrialError
from pytest_stageflow.targets.agent.tools import Tool
from pytest_stageflow.targets.context import Context
from pytest_stageflow.workspace.builtin_tools import BUILTINS
from pytest_stageflow.workspace.folder import Workspace
from pytest_stageflow.workspace.processes import Ended, run_program, users_environment

_ANSWER_BYTES = 2_000_000


@dataclass(frozen=True)
class HookRunner:
    """Runs the hooks that match a tool call, side by side. The strictest decision wins."""

    hooks: list[Hook]
    context: Context

    async def before(self, tool: Tool, call_id: str, args: Any) -> Ruling:
        return await self._run("PreToolUse", tool, call_id, args)

    async def after(self, tool: Tool, call_id: str, args: Any, result: str) -> tuple[str, Ruling]:
        """The result as the hooks leave it, and their ruling."""
        ruling = await self._run("PostToolUse", tool, call_id, args, result)
        if ruling.decision == "deny":  # too late to block, so the model is only told
            ruling.notes.insert(0, ruling.reason)
        if ruling.output is None:
            return result, ruling
        replacement = replaced_result(tool.hook_name or tool.name, ruling.output)
        if replacement is None:
            problem = f"a PostToolUse hook's updatedToolOutput for {tool.name} replaced nothing"
            self.context.account.warn(f"{problem}: it must have the shape of tool_response")
            return result, ruling
        return replacement, ruling

    async def _run(
        self, event: str, tool: Tool, call_id: str, args: Any, result: str | None = None
    ) -> Ruling:
        name, workspace = tool.hook_name or tool.name, self.context.workspace
        # A command that several matchers lead to runs once.
        met = {hook.identity: hook for hook in self.hooks if hook.meets(event, name, args)}
        if not met or workspace is None:
            return Ruling()
        tool_input = _with_real_paths(tool, args, workspace)
        given = {
            "session_id": self.context.run_id,
            "transcript_path": "",
            "cwd": str(workspace.root),
            "permission_mode": "default",
            "hook_event_name": event,
            "tool_name": name,
            "tool_input": tool_input,
            "tool_use_id": call_id,
        }
        if result is not None:
            given["tool_response"] = tool_response(name, tool_input, result)
        rulings = await asyncio.gather(*(_ask(hook, given, workspace) for hook in met.values()))
        ruling = strictest(rulings)
        for warning in ruling.warnings:
            self.context.account.warn(f"a {event} hook {warning}")
        return ruling


async def _ask(hook: Hook, given: dict[str, Any], workspace: Workspace) -> Ruling:
    data = workspace.base / PLUGIN_DATA
    data.mkdir(exist_ok=True)
    places = {
        "CLAUDE_PLUGIN_ROOT": str(hook.root),
        "CLAUDE_PLUGIN_DATA": str(data),
        "CLAUDE_PROJECT_DIR": str(workspace.root),
    }
    try:
        ended = await run_program(
            _command_line(hook, places),
            folder=workspace.root,
            environment=users_environment(
                GIT_CEILING_DIRECTORIES=str(workspace.base), CLAUDECODE="1", **places
            ),
            seconds=hook.handler.timeout,
            stdin=compact_json(given),
            limit=_ANSWER_BYTES,
        )
    except TrialError as error:
        ended = Ended(127, "", str(error))
    stdout, stderr = (
        workspace.public(text).replace(str(hook.root), "/plugin") for text in ended[1:]
    )
    ended = Ended(ended.code, stdout, stderr)
    ruling = read_ruling(hook.event, given["tool_name"], ended, hook.handler.command)
    if not hook.handler.is_in_background:
        return ruling
    if ruling.decision == "deny" and hook.event == "PreToolUse":
        ruling.warnings.append("runs in the background, and so blocked nothing")
    wakes_model = hook.handler.wakes_model and ended.code == 2 and ruling.decision == "deny"
    return Ruling(notes=[ruling.reason] if wakes_model else [], warnings=ruling.warnings)


def _command_line(hook: Hook, places: dict[str, str]) -> list[str]:
    handler = hook.handler
    if handler.args is None:
        # As in Claude Code: not bash, and only the shell fills in the variables.
        shell = "/bin/sh" if os.name == "posix" else shutil.which("bash") or "sh"
        return [shell, "-c", handler.command]
    words = [handler.command, *handler.args]
    for name, value in places.items():
        words = [word.replace(f"${{{name}}}", value) for word in words]
    return words


def _with_real_paths(tool: Tool, args: Any, workspace: Workspace) -> Any:
    """Hooks are given absolute paths, which they may open or compare."""
    if not isinstance(args, dict):
        return args
    keys = ("file_path", "path") if tool.name in BUILTINS else ("file_path",)
    named = (key for key in keys if isinstance(args.get(key), str))
    return args | {key: os.path.normpath(workspace.real(args[key])) for key in named}
