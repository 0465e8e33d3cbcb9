"""The keys of a suite file, apart from those of its target and graders."""

from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveInt,
    model_validator,
)

from pytest_stageflow.core import limits
from pytest_stageflow.core.data import place
from pytest_stageflow.core.errors import Location, SuiteError
from pytest_stageflow.core.options import Data, Names, Options, listed, parse, short_for
from pytest_stageflow.readers.files import require_file
from pytest_stageflow.readers.yaml_reader import read_yaml
from pytest_stageflow.suite.direct import obstacle
from pytest_stageflow.suite.fields import LongText, Params, Regex, Share, beside


class When(Options):
    """The conditions under which a scripted reply is given. All that are set must hold."""

    system: Regex | None = None
    user: Regex | None = None
    tool: Regex | None = None
    result: Regex | None = None
    turn: PositiveInt | None = None
    repeat: PositiveInt | None = None


class ScriptedCall(Options):
    tool: str
    args: Data = Field(default_factory=dict)


class ScriptedReply(Options):
    """One entry of a script: text to say, tools to call, or both."""

    when: When = Field(default_factory=When)
    say: Data = None
    call: Annotated[list[ScriptedCall], BeforeValidator(listed)] = Field(default_factory=list)

    @model_validator(mode="after")
    def _answers(self) -> "ScriptedReply":
        if self.say is None and not self.call:
            raise SuiteError("the reply is empty", 'add "say" or "call"')
        return self


def read_script(path: Path) -> list[ScriptedReply]:
    entries: Any = read_yaml(path)
    top = Location(path, 1)
    if not isinstance(entries, list) or not entries:
        fix = 'write a list such as "- {when: {user: hello}, say: Hi.}"'
        raise SuiteError("the script holds no list of replies", fix, top)
    return [parse(ScriptedReply, each, place(entries, n, top)) for n, each in enumerate(entries)]


def _variable_name(name: str) -> str:
    if not name.isidentifier():
        # Raised as it is, since pydantic's error would repeat what may be a key.
        raise SuiteError(
            '"api_key_env" is not the name of a variable', "give the name, not the key"
        )
    return name


class ModelSpec(Options):
    """A model's id, with where and how to call it. A suite may give just the id."""

    name: Annotated[str, Field(min_length=1)]
    api_base: str | None = None
    api_key_env: Annotated[str, AfterValidator(_variable_name)] | None = None
    params: Params = Field(default_factory=dict)
    rpm: Annotated[float, Field(ge=0.01, allow_inf_nan=False)] | None = None
    client: Literal["litellm", "direct"] | None = None  # None: as the ini key says

    @model_validator(mode="after")
    def _suits_its_client(self) -> "ModelSpec":
        self.check_client({})
        return self

    def check_client(self, params: dict[str, Any], *, has_tools: bool = False) -> None:
        """Raise SuiteError if the model asks for the direct client, and that cannot call it so."""
        if self.client != "direct":
            return
        if error := obstacle(self.name, self.params | params, has_tools=has_tools):
            raise error.at(self.where)

    @property
    def is_local(self) -> bool:
        return self.name.startswith("local/")

    @property
    def is_scripted(self) -> bool:
        return self.name.startswith("scripted/")

    @property
    def script_file(self) -> Path:
        name = self.name.removeprefix("scripted/")
        path = beside(name, self.where) if self.where else Path(name)
        # A flag has no line, and its path is typed from the current folder.
        is_from_flag = self.where is None or self.where.line is None
        return require_file(Path(name) if is_from_flag and not path.exists() else path)

    @cached_property
    def script(self) -> list[ScriptedReply]:
        return read_script(self.script_file)

    @property
    def local_folder(self) -> Path | None:
        """The folder that a `local/` id names, unless it names a model on the hub."""
        base = self.where.path.parent if self.where else Path.cwd()
        folder = base / Path(self.name.removeprefix("local/")).expanduser()
        return folder if self.is_local and folder.is_dir() else None


Model = Annotated[
    ModelSpec, BeforeValidator(short_for("name"), json_schema_input_type=str | ModelSpec)
]


class JudgeSettings(Options):
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    reasoning: bool = True
    votes: Annotated[int, Field(ge=1, le=25)] = 1


class Defaults(Options):
    """The `defaults` key."""

    repeats: Annotated[int, Field(ge=1, le=limits.REPEATS)] = 3
    extra_repeats: bool = True
    adaptive: bool = False
    pass_threshold: Share = 0.8
    min_pass_rate: Share | None = None
    gate_variants: bool = False
    max_cost_usd: Annotated[float, Field(ge=0)] = 2
    concurrency: PositiveInt = 16
    timeout_ms: PositiveInt = 120_000
    retries: NonNegativeInt = 8
    model: Model | None = None
    judge: Model | None = None
    judge_settings: JudgeSettings = Field(default_factory=JudgeSettings)
    user_model: Model | None = None


class Conversation(Options):
    """The `conversation` key: who plays the user, and which tools really run."""

    mode: Literal["script", "simulated"] = "script"
    max_turns: PositiveInt = 8
    turn_timeout_ms: PositiveInt | None = None
    tools: Literal["read_only", "mocked", "workspace", "real"] = "read_only"
    approvals: Literal["record_only", "deny", "auto_approve_read"] = "record_only"
    read_only_tools: Names = Field(default_factory=list)
    allow_real_tools: bool = False

    @model_validator(mode="after")
    def _has_consent(self) -> "Conversation":
        if self.tools == "real" and not self.allow_real_tools:
            fix = "add allow_real_tools: true, and run with --eval-allow-real-tools"
            raise SuiteError('under "tools: real" the agent can act on this machine', fix)
        return self

    @property
    def tools_act(self) -> bool:
        """Whether tools that write files or run commands are really run."""
        return self.tools in ("workspace", "real")


class Task(Options):
    """The `task` key, which only a stage target reads."""

    goal: LongText | None = None
    context: LongText | None = None
    constraints: LongText | None = None


class Budget(Options):
    """The `budget` key: the most time and money that a passing trial may take."""

    latency_ms: Annotated[float, Field(gt=0)] | None = None
    cost_usd: Annotated[float, Field(gt=0)] | None = None


def _file_name(name: str) -> str:
    if not name.isprintable() or not name.strip(". ") or set(name) & set("/\\"):
        raise ValueError("an id names the suite's recording, so it must be fit for a file name")
    return name


class SuiteSpec(Options):
    """A suite file's top-level keys. Those typed `Any` are validated by whoever reads them."""

    version: Literal[1, "1"] = 1
    id: Annotated[str, AfterValidator(_file_name)] | None = None
    name: str | None = None
    description: str | None = None
    type: Literal["capability", "regression"] = "capability"
    extends: str | None = None
    target: Any
    dataset: Any
    graders: Any = None
    variants: Any = None
    rules: Any = None
    task: Task = Field(default_factory=Task)
    defaults: Defaults = Field(default_factory=Defaults)
    conversation: Conversation = Field(default_factory=Conversation)
    budget: Budget = Field(default_factory=Budget)
