"""A case: one row of a dataset."""

import re
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from pytest_stageflow.core.data import digest, place, plain, show
from pytest_stageflow.core.errors import Location, SuiteError, nearest, suggest
from pytest_stageflow.core.options import Data, Names, Options, parse

# What people and programs put in a cell to say no, or to say nothing. Compared without punctuation.
_NO = re.compile(
    r"|false|f|no|n|0+|off|none|null|nil|nan|na|nat|undefined|blank|empty|tbd"
    r"|notapplicable|notset|noreason|noskip|notskipped|nein|non|falsch|faux|falso"
)
# What other tools and public datasets call the expected answer.
_ANSWER_NAME = re.compile(
    r"(gold(en)?|ideal|correct|reference|ground_?truth|true|right)"
    r"(_(answer|label|output|response|result|value|text|reply|solution|sql)s?)?|_*expected.*"
    r"|(final_|model_)?(answer|label|target|solution)s?(_?(key|text))?|references|truth|assert"
)
_YES = ("true", "yes", "y", "1")
_NOT_LETTER_DIGIT_OR_TICK = re.compile(r"[^\w\u2611\u2705\u2713\u2714]|_")


def _reason(value: Any) -> Any:
    """A `skip` or `xfail` cell as a reason, or None for a no or a placeholder such as N/A."""
    word = _NOT_LETTER_DIGIT_OR_TICK.sub("", str(value).lower())
    if _NO.fullmatch(word):
        return None
    return "marked in the dataset" if str(value).strip().lower() in _YES else value


Reason = Annotated[str | None, BeforeValidator(_reason, json_schema_input_type=str | bool | None)]


class Case(Options):
    """One row of a dataset: what the target is given, and what graders compare its output with.

    A target gets a copy with no `expected`, `graders`, `xfail` or stored outputs.

    Attributes:
        id: The test's name. If the row has none, it is a hash of the row's content.
        input: What the target is given: text or any JSON data.
        expected: What graders compare the output with.
        title: A heading for reports.
        tags: Names for `-k`, and for a grader's `when`.
        goal: Replaces `task.goal` for a stage target.
        metadata: Any data for your own targets and graders.
        graders: Further graders for this case alone, as the suite wrote them.
        skip: A reason not to run the case.
        xfail: A reason why the case is known to fail.
        output: A stored answer, for the `recorded` target.
        outputs: Several stored answers, one for each repeat.
        rules: The ids of the prompt's rules that the case tests.
        difficulty: How hard the case is meant to be.
        author: Who or what wrote the case.
    """

    id: str = ""
    input: Data = None
    expected: Data = None
    title: str | None = None
    tags: Names = Field(default_factory=list)
    goal: str | None = None
    metadata: Data = None
    graders: Any = None
    skip: Reason = None
    xfail: Reason = None
    output: Data = None
    outputs: list[Data] | None = None
    rules: Names = Field(default_factory=list)
    difficulty: Literal["easy", "medium", "hard"] | None = None
    author: str | None = None

    def data(self) -> dict[str, Any]:
        """The keys that have a value, as `expected` paths and JavaScript see them."""
        return {key: value for key, value in vars(self).items() if value is not None}

    def input_key(self, key: str) -> Any:
        """One key of the input, or None if it is missing or the input is not a mapping."""
        return self.input.get(key) if isinstance(self.input, dict) else None

    def without_answers(self) -> "Case":
        """The copy that a target gets, which it may change without affecting other trials."""
        hidden = dict.fromkeys(("expected", "graders", "output", "outputs", "xfail"))
        own = {"input": plain(self.input), "metadata": plain(self.metadata), "tags": [*self.tags]}
        return self.model_copy(update=hidden | own)


CASE_KEYS = frozenset(Case.model_fields)


def read_case(row: Any, where: Location) -> Case:
    """A row as a case. If it has no `input`, the keys that a case lacks become its input."""
    if not isinstance(row, dict):
        fix = 'write it like {"id": "a", "input": {...}, "expected": ...}'
        raise SuiteError(f"a case must be a mapping, not {show(row, 60)}", fix, where)
    others = [key for key in row if key not in CASE_KEYS]
    for key in others:
        check_other_key(key, "input" in row, place(row, key, where))
    keys = {key: value for key, value in row.items() if key in CASE_KEYS and value is not None}
    if "input" not in row:
        keys["input"] = {key: row[key] for key in others}
    if hasattr(keys.get("id"), "spelling"):
        keys["id"] = keys["id"].spelling
    case = parse(Case, keys, where)
    case.id = case.id.strip() or content_id(case)
    return case


def content_id(case: Case) -> str:
    """The id of a case that was given none."""
    content = [case.input, case.expected, case.output, case.outputs]
    return f"case-{digest(content)[:12]}"


def is_answer_name(key: str) -> bool:
    """Whether a column of this name, such as `ideal` or `Right answer`, usually holds answers."""
    return _ANSWER_NAME.fullmatch(re.sub(r"[ -]|(?<=[a-z])(?=[A-Z])", "_", key).lower()) is not None


def check_other_key(key: str, has_input: bool, where: Location) -> None:
    """Refuse a key that no case has, unless it can safely be taken as part of the input."""
    if has_input:
        otherwise = f"move it to input.{key}, expected.{key} or metadata.{key}"
        fix = suggest(key.partition(".")[0], CASE_KEYS, otherwise)
        if is_answer_name(key) and not nearest(key, ["expected"], 0.87):
            fix = f'rename it "expected", or give the dataset columns: {{{key}: expected}}'
        elif not nearest(key.partition(".")[0], CASE_KEYS, 0.75):
            fix = f'{otherwise}; in a file, "columns" does that'
        raise SuiteError(f'unknown key "{key}" in a case', fix, where)
    # As input, a misspelt `expected` would hand the answer to the target.
    root = key.partition(".")[0]
    if len(root) <= len("expected") and nearest(root, ["expected"], 0.87):
        fix = 'did you mean "expected"? If it is input, put it under "input"'
        raise SuiteError(f'unknown key "{key}" in a case', fix, where)
