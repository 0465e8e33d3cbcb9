"""The base of every grader, and what the built-in ones share."""

from abc import abstractmethod
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, BeforeValidator, Field, PrivateAttr

from pytest_stageflow.core.cases import CASE_KEYS, Case
from pytest_stageflow.core.data import as_text, show
from pytest_stageflow.core.errors import SuiteError, suggest
from pytest_stageflow.core.options import Names, Options, listed
from pytest_stageflow.core.output import Effect, Message, Output, ToolCall, Usage
from pytest_stageflow.matching.paths import DataPath
from pytest_stageflow.matching.patterns import TextPattern
from pytest_stageflow.suite.fields import TEXT_SCHEMA, AnyPath, PromptText, Share, reader, text_of
from pytest_stageflow.suite.loading import Preparation
from pytest_stageflow.suite.templates import Template, UndefinedNameError
from pytest_stageflow.targets.base import BuiltinTarget
from pytest_stageflow.targets.context import Context


@dataclass(frozen=True)
class Finding:
    """What a grader found, before `negate` is applied. Without a score, a pass is 1, a fail 0."""

    passed: bool | None  # None: there was nothing to grade
    reason: str = ""
    score: float | None = None
    # Under "met": what the checks need to have anything to check, and whether this trial had it.
    details: dict[str, Any] | None = None

    @classmethod
    def scored(cls, passed: bool, reason: str, score: float) -> "Finding":
        """For a score that may lie outside 0 to 1. A group still counts all of it."""
        bounded = min(max(float(score), 0.0), 1.0)
        return cls(passed, reason, bounded, None if bounded == score else {"raw_score": score})


class UnreadableError(Exception):
    """The output lacks what the grader reads. That fails, with or without `negate`."""

    def __init__(self, reason: str, details: dict[str, Any] | None = None) -> None:
        super().__init__(reason)
        self.details = details


class LacksValueError(SuiteError):
    """The case lacks what the grader compares with."""


def _printable(text: str) -> str:
    if not text.isprintable():
        raise ValueError("it should be one line of plain text")
    return text


class Grader(Options):
    """The base class of graders. Each field of a subclass is a key that a suite may give.

    Register a subclass with the hook `pytest_stageflow_graders`. One instance serves all trials,
    which overlap, so keep no state on it. `weight`, `must_pass`, `negate` and `when` are applied
    for you.

    Example:
        class MaxWords(Grader):
            limit: int = 50

            def grade(self, output, case, context):
                return len(output.final_reply.split()) <= self.limit
    """

    id: Annotated[str, AfterValidator(_printable)] = ""
    type: str
    description: str | None = None
    weight: Annotated[float, Field(gt=0, le=1e9)] = 1
    must_pass: bool = False
    negate: bool = False
    when: Names = Field(default_factory=list)
    min_pass_rate: Share | None = None

    @abstractmethod
    def grade(self, output: Output, case: Case, context: Context) -> Any:
        """Grade one trial's output. It may be `async`.

        Return a bool, a score from 0 to 1, or a dict with "pass" and, if wanted, "score" and
        "reason". A failed `assert` fails the grade, and any other exception makes it an error.
        """


Transform = Callable[[Output, Case, Context], Awaitable[Output]]
_Transforms = Annotated[
    list[PromptText], BeforeValidator(listed, json_schema_input_type=str | list[str])
]


class BuiltinGrader(Grader):
    """The base of the plugin's own graders, which can find a suite's mistakes at collection.

    `prepare` is called once and `check` for each case, on pytest's thread. From then on the grader
    is only read: `grade` runs on the engine's event loop, for many trials at once.
    """

    calls_models: ClassVar[bool] = False  # such calls are recorded, and a dry run counts them
    reads_workspace: ClassVar[bool] = False

    transform: _Transforms = Field(default_factory=list)

    _transforms: list[Transform] = PrivateAttr(default_factory=list)

    def adopt_transforms(self, transforms: list[Transform]) -> None:
        """Take what runs the code in `transform`. The engine has promptfoo's runtime make it."""
        self._transforms = transforms

    async def subject(self, output: Output, case: Case, context: Context) -> Output:
        """The output to grade, which is what the transforms make of the trial's."""
        if not context.client.is_dry:  # no user's code runs in a dry run
            for transform in self._transforms:
                output = await transform(output, case, context)
        return output

    def prepare(self, preparation: Preparation, target: BuiltinTarget) -> None:
        """Raise SuiteError if the grader cannot work in this suite."""

    def applies_to(self, case: Case) -> bool:
        """Narrows the grader's cases, as `when` does."""
        return True

    def wanted(self, case: Case) -> Any:
        """What this case holds the output to. It raises as `check` does."""

    def check(self, case: Case) -> None:
        """Raise LacksValueError to skip the case, or another SuiteError to refuse the suite."""
        self.wanted(case)

    def negates_itself(self) -> bool:
        """True for graders over a list, where `negate` means "none of them"."""
        return False

    def runs_user_code(self) -> bool:
        return any(code.startswith("file://") for code in self.transform)

    def fixture_names(self) -> list[str]:
        """The pytest fixtures that `grade` needs."""
        return []

    def only_forbids(self, case: Case) -> bool:
        """Whether, before `negate`, it is a ban or a limit, which a wrong answer may well keep."""
        return False

    def is_reached_by(self, wrong: Output, right: Output | None, case: Case) -> bool:
        """Whether a wrong answer has what the grader reads, and is wrong there.

        `right` is the target's own answer, if that passed. A grader that finds nothing at its path
        fails whatever it asks for, which proves nothing.
        """
        return True

    @abstractmethod
    async def grade(self, output: Output, case: Case, context: Context) -> Finding: ...


def is_wrong_at(path: DataPath, wrong: Output, right: Output | None) -> bool:
    value = path.find(wrong.data())
    return value is not None and (right is None or value != path.find(right.data()))


def starting_in(path: DataPath, names: Any, likely: str) -> DataPath:
    """The path, if its first step is one of `names`. `likely` is the prefix to suggest if not."""
    if path.steps[0] not in names:
        fix = suggest(path.steps[0], names, f'did you mean "{likely}.{path}"?')
        raise SuiteError(f'a path cannot start with "{path.steps[0]}"', fix)
    return path


def _into_output(path: DataPath) -> DataPath:
    first, *rest = starting_in(path, Output.model_fields, "payload").steps
    names = [step for step in rest if isinstance(step, str)]
    part = _OUTPUT_PARTS.get(first)
    if part and names and names[0] not in part.model_fields:
        raise SuiteError(f'{first} has no "{names[0]}"', suggest(names[0], part.model_fields))
    return path


_OUTPUT_PARTS: dict[object, Any] = {
    "messages": Message,
    "tool_calls": ToolCall,
    "effects": Effect,
    "usage": Usage,
}
OutputPath = Annotated[AnyPath, AfterValidator(_into_output)]
CasePath = Annotated[AnyPath, AfterValidator(lambda path: starting_in(path, CASE_KEYS, "expected"))]


def why_missing(path: DataPath, output: Output) -> str:
    if path.steps[0] == "payload" and output.payload is None:
        return f"{path} is missing: the reply is not JSON"
    return f"{path} is missing"


class ReadsPath(BuiltinGrader):
    """The base of graders that read one value of the output, at `path` or the target's default."""

    path: OutputPath | None = None

    _path: DataPath = PrivateAttr()

    def prepare(self, preparation: Preparation, target: BuiltinTarget) -> None:
        self._path = self.path or DataPath.parse(target.default_path())

    @property
    def path_read(self) -> DataPath:
        return self._path

    def is_reached_by(self, wrong: Output, right: Output | None, case: Case) -> bool:
        if self.transform:  # the path leads into what the transform makes
            return True
        if self._path.text != "final_reply":
            return is_wrong_at(self._path, wrong, right)
        return bool(self.path or wrong.final_reply or wrong.payload is None)

    def on_reply(self) -> "ReadsPath":
        """A copy that reads `final_reply`, whatever its path."""
        copy = self.model_copy()
        copy._path = DataPath.parse("final_reply")
        return copy

    def read(self, output: Output) -> Any:
        path = self._path
        if path.text != "final_reply":
            if (value := path.find(output.data())) is None:
                raise UnreadableError(why_missing(path, output))
            return value
        if not output.final_reply and output.payload is not None and self.path is None:
            fix = "set path to payload, or give the target a reply_path"
            raise UnreadableError(f"the target gave data and no text: {fix}")
        return output.final_reply


def last_match(pattern: TextPattern, text: str) -> str | None:
    """The pattern's last match, or its first group that holds something."""
    # A pattern such as `.*` also matches the empty string at the end of the text.
    matches = [match for match in pattern.find_all(text) if any(match.groups()) or match[0]]
    return next(filter(None, matches[-1].groups()), matches[-1][0]) if matches else None


_Pattern = Annotated[TextPattern, reader(lambda value, _: TextPattern(text_of(value))), TEXT_SCHEMA]


class ComparesExpected(ReadsPath):
    """The base of graders that compare that value with one in the case, at `expected`."""

    expected: CasePath = Field(default_factory=lambda: DataPath.parse("expected"))
    expected_pattern: _Pattern | None = None

    def wanted(self, case: Case) -> Any:
        if (value := self.expected.find(case.data())) is None:
            keys = case.expected if isinstance(case.expected, dict) else {}
            paths = [f"expected.{key}" for key in keys]
            close = suggest(self.expected.steps[-1], keys, "")
            fix = close if close.startswith("did") else "add it to the dataset"
            fix += f" (the case has {', '.join(paths)})" if paths else ""
            raise LacksValueError(f"the case has no {self.expected}", fix)
        if self.expected_pattern is None:
            return value
        answer = (last_match(self.expected_pattern, as_text(value)) or "").strip()
        if not answer:
            problem = f"{self.expected_pattern} finds nothing in {self.expected}: {show(value, 60)}"
            raise SuiteError(problem, 'correct "expected_pattern", or the case', case.where)
        return answer

    def refuse(self, case: Case, given: Any, should_be: str, fix: str) -> SuiteError:
        problem = f"{self.expected} should be {should_be}, not {show(given, 60)}"
        return SuiteError(problem, fix, case.where)


def fill(template: Template, case: Case) -> Any:
    """Render a grader's template. A name missing under `expected` raises LacksValueError."""
    extra = {} if case.expected is None else {"expected": case.expected}
    try:
        value = template.value(case.input, **extra)
    except UndefinedNameError as error:
        if error.name == "expected" or _contains(case.expected, error.holder):
            name = "expected" if error.name == "expected" else f"expected {error.name}"
            raise LacksValueError(f"the case has no {name}", error.fix, error.where) from None
        raise
    if value is None and "expected" in template.names:
        raise LacksValueError(f"{template.source} is null", "give it a value", template.where)
    return value


def _contains(data: Any, part: Any) -> bool:
    """Whether `part` is the very object `data`, or one nested in it."""
    if data is part or not isinstance(data, dict | list):
        return data is part
    inner = data.values() if isinstance(data, dict) else data
    return any(_contains(item, part) for item in inner if isinstance(item, dict | list))
