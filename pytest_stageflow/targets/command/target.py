"""`kind: command`: a program, such as a coding agent, in a fresh workspace."""

import os
import re
import time
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, PrivateAttr

from pytest_stageflow.calls.apis.fields import content_text
from pytest_stageflow.calls.messages.transcripts import holds_messages
from pytest_stageflow.capture.gateway.upstreams import gateway_variables
from pytest_stageflow.capture.options import Capture
from pytest_stageflow.claude_code.stream import Stream, trace_of
from pytest_stageflow.core.cases import Case
from pytest_stageflow.core.data import as_text
from pytest_stageflow.core.errors import Location, ModelDownError, SuiteError
from pytest_stageflow.core.output import Output, PartialOutputError, json_in
from pytest_stageflow.core.threads import in_thread
from pytest_stageflow.readers.files import is_file, read_text
from pytest_stageflow.scheduling.protocol import Outcome
from pytest_stageflow.suite.fields import TemplateText
from pytest_stageflow.suite.preparation import Preparation
from pytest_stageflow.targets.apps import AppTarget
from pytest_stageflow.targets.command.captured import CapturedProgram
from pytest_stageflow.targets.command.claude_setup import ClaudeSetUp
from pytest_stageflow.targets.command.mock_servers import Mocks, MockServers
from pytest_stageflow.targets.command.programs import Answer, Program, Words, read_plain
from pytest_stageflow.targets.context import Context
from pytest_stageflow.targets.conversation.exchanges import is_conversation, single_turn, timed
from pytest_stageflow.targets.setups import Folders, SetUp, SetUpKeys, WorkspaceKeys
from pytest_stageflow.workspace.folder import Workspace

_MEGABYTES = {"text": 2, "json": 2, "claude": 64}
_CLAUDE_ONLY = ("plugin", "skills", "hooks", "mcp_mocks", "keep_trace")
_INSTRUCTION_FILES = ("CLAUDE.md", "AGENTS.md")


class CommandTarget(AppTarget, SetUpKeys):
    """Runs a program, with the prompt on its standard input."""

    words: Annotated[Words, Field(alias="run")]
    prompt: TemplateText | None = None
    format: Literal["text", "json", "claude"] = "text"
    capture: Capture = None
    mcp_mocks: Folders = Field(default_factory=list)
    keep_trace: bool = False

    _setup: SetUp = PrivateAttr()
    _program: Program = PrivateAttr()
    _claude: ClaudeSetUp | None = PrivateAttr(None)
    _captured: CapturedProgram | None = PrivateAttr(None)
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
        elif key := next((key for key in _CLAUDE_ONLY if getattr(self, key)), None):
            fix = 'set "format: claude", or put the files in "workspace" and name them in "run"'
            raise SuiteError(f'"{key}" cannot reach a program under "format: {self.format}"', fix)
        self._setup = self._claude.setup if self._claude else SetUp.read(self, preparation)
        if self.mcp_mocks:
            self._mocks = Mocks.read(self.mcp_mocks, self._plugins(folder), preparation)
        if self.capture is not None:
            self._captured = CapturedProgram(
                self.capture, self._program, is_claude=self._claude is not None
            )

    def _plugins(self, folder: Path) -> list[Path]:
        """`plugin`, and those that `run` names."""
        named = [folder / path for flag, path in pairwise(self.words) if flag == "--plugin-dir"]
        return [*filter(None, [self.plugin]), *named]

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

    def runs_user_code(self) -> bool:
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
        if self._captured is None:
            workspace, answer = await self._run_in_slot(case, context)
        else:
            workspace = await self._setup.open(case, context)
            run = partial(self._answer, self._prompt(case), workspace, context)
            answer = await self._captured.run(case, context, workspace, run)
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
                answer = await self._answer(self._prompt(case), workspace, context, {})
            slot.outcome = _outcome(answer)
        return workspace, answer

    async def _answer(
        self, prompt: str, workspace: Workspace, context: Context, variables: dict[str, str]
    ) -> Answer:
        claude = self._claude
        mocks = MockServers(self._mocks, context) if self._mocks else None
        try:
            flags = await in_thread(partial(claude.install, workspace)) if claude else []
            if mocks:
                flags += await mocks.start(workspace.base)
                # With no upstream, this only exempts loopback from any proxy.
                variables = variables | gateway_variables("", [], {**os.environ, **variables})
            started = time.perf_counter()
            stdout, fault = await self._program.run(flags, prompt, workspace, context, variables)
        except ModelDownError as error:
            return Answer(Output(), error)
        if claude is None:
            output, fault = read_plain(stdout, prompt, fault, as_json=self.format == "json")
            if self.format == "json" and not self._captured and not holds_messages(json_in(stdout)):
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
            if self._captured is None:  # otherwise each call has been counted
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
