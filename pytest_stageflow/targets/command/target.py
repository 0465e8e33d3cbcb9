"""`kind: command`: a program, such as a coding agent, in a fresh workspace."""

import os
import re
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, PrivateAttr

from pytest_stageflow.calls.apis.fields import content_text
from pytest_stageflow.calls.messages.transcripts import holds_messages
from pytest_stageflow.capture.gateway.keys import refuse_hidden_base_urls
from pytest_stageflow.capture.gateway.upstreams import gateway_variables, replay_keys
from pytest_stageflow.capture.guard import Guard
from pytest_stageflow.capture.replay.stored import Aliases, project_paths
from pytest_stageflow.capture.trial import TrialCapture
from pytest_stageflow.claude_code.replaying import KEYS, ChangingText, config_folder
from pytest_stageflow.claude_code.stream import Stream, trace_of
from pytest_stageflow.core import clock
from pytest_stageflow.core.cases import Case
from pytest_stageflow.core.data import as_text, each_text
from pytest_stageflow.core.errors import Location, ModelDownError, SuiteError, TrialError
from pytest_stageflow.core.output import ModelCall, Output, PartialOutputError, ToolCall, json_in
from pytest_stageflow.core.threads import in_thread
from pytest_stageflow.readers.files import is_file, read_text
from pytest_stageflow.scheduling.protocol import Outcome
from pytest_stageflow.suite.fields import TemplateText
from pytest_stageflow.suite.loading import Preparation
from pytest_stageflow.targets.apps import AppTarget
from pytest_stageflow.targets.capturing import Capturing
from pytest_stageflow.targets.command.claude_setup import ClaudeSetUp
from pytest_stageflow.targets.command.mock_servers import Mocks, MockServers
from pytest_stageflow.targets.command.programs import Answer, Program, Words, read_plain
from pytest_stageflow.targets.context import Context
from pytest_stageflow.targets.conversations import is_conversation, single_turn, timed
from pytest_stageflow.targets.setups import Folders, SetUp, SetUpKeys, WorkspaceKeys
from pytest_stageflow.workspace.folder import Workspace

_OWN_SETTINGS = (
    "Claude Code ran with your own login and settings, which can show in a recording and keep it "
    "from replaying elsewhere; set ANTHROPIC_API_KEY or CLAUDE_CODE_OAUTH_TOKEN"
)
_MEGABYTES = {"text": 2, "json": 2, "claude": 64}
_CLAUDE_ONLY = ("plugin", "skills", "hooks", "mcp_mocks", "keep_trace")
_INSTRUCTION_FILES = ("CLAUDE.md", "AGENTS.md")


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


class CommandTarget(AppTarget, SetUpKeys):
    """Runs a program, with the prompt on its standard input."""

    words: Annotated[Words, Field(alias="run")]
    prompt: TemplateText | None = None
    format: Literal["text", "json", "claude"] = "text"
    mcp_mocks: Folders = Field(default_factory=list)
    keep_trace: bool = False

    _setup: SetUp = PrivateAttr()
    _program: Program = PrivateAttr()
    _claude: ClaudeSetUp | None = PrivateAttr(None)
    _capturing: Capturing | None = PrivateAttr(None)
    _mocks: Mocks | None = PrivateAttr(None)

    def prepare(self, preparation: Preparation) -> None:
        folder = (self.where or preparation.suite.where).path.parent
        self._program = Program(self.words, folder, _MEGABYTES[self.format])
        named = (folder / word for word in self.words if not Path(word).is_absolute())
        preparation.files.update(filter(is_file, named))
        self.prompt = preparation.prompt_template(self.prompt) if self.prompt else None
        self.workspace = _with_instructions(self.workspace, preparation) if self.workspace else None
        if self.format == "claude":
            self._claude = ClaudeSetUp(self, self.words, preparation)
            self._setup = self._claude.setup
        elif key := next((key for key in _CLAUDE_ONLY if getattr(self, key)), None):
            fix = 'set "format: claude", or put the files in "workspace" and name them in "run"'
            raise SuiteError(f'"{key}" cannot reach a program under "format: {self.format}"', fix)
        else:
            self._setup = SetUp(self, preparation, [], reads_plugin=False)
        if self.mcp_mocks:
            named = (folder / path for flag, path in pairwise(self.words) if flag == "--plugin-dir")
            self._mocks = Mocks(self.mcp_mocks, [*filter(None, [self.plugin]), *named], preparation)
        if self.capture is not None:
            # For any program, since one that is built on Claude Code sends the same texts.
            ignore = [*self.capture.ignore, ChangingText()]
            self._capturing = Capturing(self.capture.model_copy(update={"ignore": ignore}))

    def check(self, case: Case, preparation: Preparation) -> None:
        for name in re.findall(r"\{\{\s*(\w+)", " ".join(self.words)):
            if name in ("input", "prompt") or case.input_key(name) is not None:
                fix = 'put the case\'s text in "prompt", which the program reads on standard input'
                raise SuiteError('"run" is not a template', fix)
        if self.prompt is None and is_conversation(case, preparation.suite.spec.conversation.mode):
            fix = 'give the target a "prompt", or use an agent, python or http target'
            raise SuiteError("a command takes one prompt, and cannot hold a conversation", fix)
        if not self._prompt(case).strip() and self._claude:
            raise SuiteError("the prompt is empty", "give the case an input")
        self._setup.layers(case)

    def can_report_calls(self) -> bool:
        return self.format != "text" or self.capture is not None

    def shows_whole_prompt(self) -> bool:
        return self.format == "claude"

    def states_its_cost(self) -> bool:
        return self.format == "claude"

    async def open_workspace(self, case: Case, context: Context) -> None:
        await self._setup.open(case, context)

    def changes_workspace(self) -> bool:
        return True

    def _prompt(self, case: Case) -> str:
        if self.prompt is not None:
            return self.prompt.render(case.input)
        if isinstance(case.input, dict):
            rest = {key: value for key, value in case.input.items() if key != "workspace"}
            case = case.model_copy(update={"input": rest})
        if case.input in (None, {}):
            return ""
        chat = single_turn(case)
        return content_text(chat[0].get("content")) if len(chat) == 1 else as_text(chat)

    async def run(self, case: Case, context: Context) -> Output:
        if self._capturing is None:
            workspace, answer = await self._run_in_slot(case, context)
        else:
            workspace = await self._setup.open(case, context)
            answer = await self._run_captured(self._capturing, case, workspace, context)
        files = await in_thread(workspace.changes)
        output = answer.output.with_files(files, workspace.texts_before)
        output.created = [name for name in files if name not in workspace.before]
        if answer.fault is not None:
            raise PartialOutputError(answer.fault, output.model_copy(update={"status": "failure"}))
        return output

    async def _run_in_slot(self, case: Case, context: Context) -> tuple[Workspace, Answer]:
        """Where its calls are not seen, the program counts as one call."""
        context.client.refuse_if_only_replaying(
            f"{Path(self.words[0]).name} may call a model, so --eval-cache=only does not run it",
            'set "capture: true" and record it, add --eval-on-miss=skip, or use --eval-cache=on',
        )
        # The broker stops all that share this name when one of them is found not to work.
        name = f"command {self._program, self.plugin, self.skills, self.hooks}"
        async with context.client.slot(context.account, name) as slot:
            workspace = await self._setup.open(case, context)
            with context.account.holding_slot():
                answer = await self._answer(case, workspace, context, {})
            slot.outcome = _outcome(answer)
        return workspace, answer

    async def _run_captured(
        self, capturing: Capturing, case: Case, workspace: Workspace, context: Context
    ) -> Answer:
        from pytest_stageflow.capture.gateway.server import Gateway  # aiohttp is slow to import

        own = None  # the output as the program reports it
        variables = self._variables(capturing, workspace, context)
        aliases = _aliases(workspace, context.suite.settings.root, variables)

        async def app(capture: TrialCapture) -> Output:
            nonlocal own
            if own is not None:  # capture starts a trial anew if it could replay only a part
                await in_thread(workspace.clear)
                await self._setup.fill(case, workspace)
            note_gap, is_live = context.account.warn_of_gap, not context.client.only_replays
            if is_live:
                folders = [workspace.root, self._program.folder]
                refuse_hidden_base_urls(self.words, folders, os.environ)
            capturing.note_unseen_clouds(context)
            guard = Guard(capturing.options, is_offline=not is_live)
            with guard.reporting_to(context.account):
                async with Gateway(capture.decide, note_gap, os.environ, guard) as gateway:
                    every = variables | gateway.variables
                    own, fault = await self._answer(case, workspace, context, every)
            if fault is not None:
                raise PartialOutputError(fault, own)
            return own

        try:
            output, fault = await capturing.run(case, context, app, aliases), None
        except PartialOutputError as error:
            output, fault = error.output, error.cause
        except TrialError as error:
            output, fault = own or Output(), error
        output = _public(output, workspace)
        if self._claude and own:
            # Its own account also says which calls were denied, and which model was the main one.
            output = output.model_copy(update={"tool_calls": own.tool_calls})
            if not output.model_calls and own.usage.cost_usd:  # they went around the gateway
                context.account.count(own.usage.cost_usd)
        return Answer(output, fault)

    def _variables(
        self, capturing: Capturing, workspace: Workspace, context: Context
    ) -> dict[str, str]:
        variables = {}
        if context.client.only_replays:
            keys = capturing.keys_to_make_up(context)
            variables = replay_keys([*keys, KEYS[0]] if self._claude else keys, os.environ)
        if self._claude and not os.environ.get("CLAUDE_CONFIG_DIR"):
            if any(variables.get(name) or os.environ.get(name) for name in KEYS):
                # The user's own instructions, skills and memories would be in every request.
                variables["CLAUDE_CONFIG_DIR"] = str(workspace.base / "claude-config")
            else:
                context.account.warn(_OWN_SETTINGS)
        return variables

    async def _answer(
        self, case: Case, workspace: Workspace, context: Context, variables: dict[str, str]
    ) -> Answer:
        claude, prompt = self._claude, self._prompt(case)
        mocks = MockServers(self._mocks, context) if self._mocks else None
        try:
            flags = await in_thread(partial(claude.install, workspace)) if claude else []
            if mocks:
                flags += await mocks.start(workspace.base)
                # With no upstream, this only exempts loopback from any proxy.
                variables = variables | gateway_variables("", [], {**os.environ, **variables})
            started = clock.monotonic()
            stdout, fault = await self._program.run(flags, prompt, workspace, context, variables)
        except ModelDownError as error:
            return Answer(Output(), error)
        if claude is None:
            output, fault = read_plain(stdout, prompt, fault, as_json=self.format == "json")
            if self.format == "json" and not self.capture and not holds_messages(json_in(stdout)):
                fix = "print a message list, or an API's response"
                why = f"the program printed no messages\n  fix: {fix}"
                output = output.with_reading(why_calls_are_unseen=why)
        else:
            stream = Stream(stdout)
            output, fault = stream.output(prompt), claude.fault(stream) or stream.fault(fault)
            if self.keep_trace:
                output.trace = trace_of(stdout)
            if mocks:
                output.mock_calls = mocks.calls
                # If the program never started, its own error says why it did not connect.
                fault = (mocks.fault() if stream.start else None) or fault or mocks.fault()
            output = output.with_reading(offered_tools=stream.start.tools if stream.start else None)
            if self.capture is None:  # otherwise each call has been counted
                context.account.count(output.usage.cost_usd)
            for warning in (*stream.warnings(), *claude.warnings(stream)):
                context.account.warn(warning)
        return Answer(timed(output, started), fault)


def _with_instructions(keys: WorkspaceKeys, preparation: Preparation) -> WorkspaceKeys:
    """Note CLAUDE.md and AGENTS.md as prompts, since coding agents read them by themselves."""
    files = dict(keys.files)
    for name in _INSTRUCTION_FILES:
        if name in files:
            files[name] = preparation.prompt(files[name], keys.where)
        elif keys.source and is_file(path := keys.source / name):
            text = read_text(path)
            if (told := preparation.prompt(text, Location(path, 1))) != text:
                files[name] = told
    return keys.model_copy(update={"files": files})


def _outcome(answer: Answer) -> Outcome:
    cost = answer.output.usage.cost_usd or 0.0
    if answer.fault is None:
        return Outcome("answered", cost)
    is_down = isinstance(answer.fault, ModelDownError)
    return Outcome("down" if is_down else "failed", cost, str(answer.fault))
