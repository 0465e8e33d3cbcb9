"""A program under `capture`, whose calls are seen by a gateway that lasts for its trial."""

import os
import re
from collections.abc import Awaitable, Callable
from pathlib import Path

from pytest_stageflow.capture.gateway.keys import refuse_hidden_base_urls
from pytest_stageflow.capture.gateway.upstreams import replay_keys
from pytest_stageflow.capture.guard import Guard
from pytest_stageflow.capture.options import CaptureOptions
from pytest_stageflow.capture.replay.stored import Aliases, project_paths
from pytest_stageflow.capture.trial import TrialCapture
from pytest_stageflow.claude_code.replaying import KEYS, ChangingText, config_folder
from pytest_stageflow.core.cases import Case
from pytest_stageflow.core.data import each_text
from pytest_stageflow.core.errors import TrialError
from pytest_stageflow.core.output import ModelCall, Output, PartialOutputError, ToolCall
from pytest_stageflow.targets.capturing import Capturing
from pytest_stageflow.targets.command.programs import Answer, Program
from pytest_stageflow.targets.context import Context
from pytest_stageflow.workspace.folder import Workspace

_OWN_SETTINGS = (
    "Claude Code ran with your own login and settings, which can show in a recording and keep it "
    "from replaying elsewhere; set ANTHROPIC_API_KEY or CLAUDE_CODE_OAUTH_TOKEN"
)


class CapturedProgram:
    """A `command` target makes it in `prepare`, and its trials use it on the engine's loop."""

    def __init__(self, options: CaptureOptions, program: Program, *, is_claude: bool) -> None:
        # For any program, since one that is built on Claude Code sends the same texts.
        ignore = [*options.ignore, ChangingText()]
        self._capturing = Capturing(options.model_copy(update={"ignore": ignore}))
        self._program = program
        self._is_claude = is_claude

    async def run(
        self,
        case: Case,
        context: Context,
        workspace: Workspace,
        run: Callable[[dict[str, str]], Awaitable[Answer]],
    ) -> Answer:
        """`run` runs the program with more variables."""
        from pytest_stageflow.capture.gateway.server import Gateway  # aiohttp is slow to import

        own = Output()  # as the program reports it
        variables = self._variables(context, workspace)
        aliases = _aliases(workspace, context.suite.settings.root, variables)

        async def app(capture: TrialCapture) -> Output:
            nonlocal own
            note_gap, is_live = context.account.warn_of_gap, not context.client.only_replays
            if is_live:
                folders = [workspace.root, self._program.folder]
                refuse_hidden_base_urls(self._program.words, folders, os.environ)
            self._capturing.note_unseen_clouds(context)
            guard = Guard(self._capturing.options, is_offline=not is_live)
            with guard.reporting_to(context.account):
                async with Gateway(capture.decide, note_gap, os.environ, guard) as gateway:
                    own, fault = await run(variables | gateway.variables)
            if fault is not None:
                raise PartialOutputError(fault, own)
            return own

        try:
            output, fault = await self._capturing.run(case, context, app, aliases), None
        except PartialOutputError as error:
            output, fault = error.output, error.cause
        except TrialError as error:
            output, fault = own, error
        output = _public(output, workspace)
        if self._is_claude:
            # Its own account also says which calls were denied, and which model was the main one.
            output = output.model_copy(update={"tool_calls": own.tool_calls})
            if not output.model_calls and own.usage.cost_usd:  # they went around the gateway
                context.account.count(own.usage.cost_usd)
        return Answer(output, fault)

    def _variables(self, context: Context, workspace: Workspace) -> dict[str, str]:
        variables = {}
        if context.client.only_replays:
            keys = self._capturing.keys_to_make_up(context)
            variables = replay_keys([*keys, KEYS[0]] if self._is_claude else keys, os.environ)
        if self._is_claude and not os.environ.get("CLAUDE_CONFIG_DIR"):
            if any(variables.get(name) or os.environ.get(name) for name in KEYS):
                # The user's own instructions, skills and memories would be in every request.
                variables["CLAUDE_CONFIG_DIR"] = str(workspace.base / "claude-config")
            else:
                context.account.warn(_OWN_SETTINGS)
        return variables


def _aliases(workspace: Workspace, project: Path, variables: dict[str, str]) -> Aliases:
    paths = {
        "trial": str(workspace.base),
        # Claude Code names folders of its own after the one that it works in.
        "trial-as-name": re.sub(r"[^a-zA-Z0-9]", "-", str(workspace.base)),
        "claude-config": config_folder({**os.environ, **variables}),
    }
    return Aliases(paths | project_paths(project))


def _public(output: Output, workspace: Workspace) -> Output:
    """With paths as in the rest of the output, where the workspace is /workspace."""
    if not output.model_calls:
        return output
    calls = each_text([each.model_dump() for each in output.model_calls], workspace.public)
    tools = each_text([each.model_dump() for each in output.tool_calls], workspace.public)
    return output.model_copy(
        update={
            "model_calls": [ModelCall.model_validate(each) for each in calls],
            "tool_calls": [ToolCall.model_validate(each) for each in tools],
        }
    )
