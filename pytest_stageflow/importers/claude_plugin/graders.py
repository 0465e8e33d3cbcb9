"""Converting the graders of `claude plugin eval` ("the original"), or raising why we cannot."""

import json
from abc import abstractmethod
from pathlib import PurePosixPath
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, NonNegativeInt, model_validator

from pytest_stageflow.core.errors import SuiteError
from pytest_stageflow.core.options import Options, parse_tagged, short_for
from pytest_stageflow.importers.claude_plugin.reading import SourceGrader, Text
from pytest_stageflow.importers.drafts import Keys, literal
from pytest_stageflow.importers.patterns import exactly, from_javascript, glob_pattern

_UNLISTED_FOLDERS = {".git", "__pycache__", "node_modules"}
_NOT_TEXT = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".pdf")
_ORDER = """\
const first = (tool, input) => output.tool_calls.findIndex(
  (call) => call.name === tool && new RegExp(input).test(JSON.stringify(call.args)));
const before = first({before}), after = first({after});
const place = (index) => index < 0 ? "missing" : `call ${{index + 1}}`;
const reason = `the earlier is ${{place(before)}}, and the later is ${{place(after)}}`;
return {{pass: before >= 0 && before < after, reason}};
"""
_CREATED = """\
const pass = {test};
return {{pass, reason: `created ${{output.created.join(", ") || "nothing"}}`}};
"""


def _js(*values: str) -> str:
    return ", ".join(json.dumps(value, ensure_ascii=False) for value in values)


class _Subject(Options):
    source: Literal["last_message", "trace", "files", "mock_calls", "file"]
    path: str = ""

    @property
    def file(self) -> str:
        path = PurePosixPath(self.path)
        if path.is_absolute() or ".." in path.parts or not path.parts:
            raise SuiteError(f'"{self.path}" is not a file in the workspace')
        return str(path)


Subject = Annotated[_Subject, BeforeValidator(short_for("source"))]


class _Source(Options):
    type: str
    name: Text = ""
    description: str | None = None
    weight: Annotated[float, Field(gt=0, le=1e9)] = 1
    arm: Literal["with-only", "both"] | None = None

    @abstractmethod
    def converted(self, body: str) -> Keys: ...

    def difference(self) -> str | None:
        return None

    def is_indicator(self) -> bool:
        """The original leaves it out of the score when it also runs without the plugin."""
        return self.arm == "with-only"


class _Regex(_Source):
    pattern: Text = ""
    flags: str = ""
    match: Annotated[str, Field(pattern=r"^(contains|not_contains|count:\d{1,6})$")] = "contains"
    target: Subject = Field(default_factory=lambda: _Subject(source="last_message"))

    @property
    def _count(self) -> int | None:
        return int(self.match[6:]) if self.match.startswith("count:") else None

    def converted(self, body: str) -> Keys:
        if not (source := self.pattern or body):
            raise SuiteError("it has no pattern")
        pattern, count = from_javascript(source, self.flags), self._count
        negate = {"negate": True} if self.match == "not_contains" else {}
        if self.target.source == "file":
            if set(self.target.file) & set("*?"):
                raise SuiteError("the path of a file target cannot be a glob")
            pattern = pattern if count is None else exactly(pattern, count)
            return {"type": "file", "path": self.target.file, "matches": pattern, **negate}
        if self.target.source == "files":
            return {"type": "code", "code": self._over_created(source), **negate}
        counted = {} if count is None else {"count": count}
        path = {} if self.target.source == "last_message" else {"path": self.target.source}
        return {"type": "regex", "pattern": pattern, **path, **counted, **negate}

    def _over_created(self, source: str) -> str:
        regex = f"new RegExp({_js(source, self.flags.replace('g', '') + 'g')})"
        wanted = "> 0" if self._count is None else f"=== {self._count}"
        test = f'[...output.created.join("\\n").matchAll({regex})].length {wanted}'
        return _CREATED.format(test=test)


class _Call(Options):
    tool: Annotated[str, Field(min_length=1)]
    input_match: Text = ""


class _ToolUsed(_Source, _Call):
    min: NonNegativeInt = 1
    max: NonNegativeInt | None = None

    @property
    def _has_only_max_0(self) -> bool:
        return self.max == 0 and "min" not in self.model_fields_set

    def difference(self) -> str | None:
        if self._has_only_max_0:
            return '"max: 0" alone is read as "never", where the original also wants "min: 0"'
        return None

    def converted(self, body: str) -> Keys:
        if self.max is not None and self.max < self.min and not self._has_only_max_0:
            problem = f"it can never pass: min is {self.min} and max is {self.max}"
            raise SuiteError(problem, "set both min and max; min is 1 unless it is given")
        if self.tool.endswith(".*"):
            raise SuiteError(f'no tool is named "{self.tool}"', "give one tool's whole name")
        entry: Keys = {"tool": self.tool}
        entry |= {"matches": from_javascript(self.input_match)} if self.input_match else {}
        if self.max == 0:
            return {"type": "tool_calls", "must_not_call": [entry]}
        entry |= {"min": self.min} | ({} if self.max is None else {"max": self.max})
        return {"type": "tool_calls", "must_call": [entry]}

    def is_indicator(self) -> bool:
        return super().is_indicator() or (self.tool == "Skill" and self.arm != "both")


class _ToolOrder(_Source):
    before: Annotated[_Call, BeforeValidator(short_for("tool"))]
    after: Annotated[_Call, BeforeValidator(short_for("tool"))]

    def converted(self, body: str) -> Keys:
        # Not `order`, which any later call satisfies: the original compares the first of each.
        calls = {"before": self.before, "after": self.after}
        for call in calls.values():
            from_javascript(call.input_match)
        arguments = {key: _js(call.tool, call.input_match) for key, call in calls.items()}
        return {"type": "code", "code": _ORDER.format(**arguments)}


class _FileExists(_Source):
    path: Annotated[Text, Field(min_length=1)]
    exists: bool = True

    def converted(self, body: str) -> Keys:
        # Not `file`, which also finds what the scaffold made.
        if unlisted := _UNLISTED_FOLDERS & set(self.path.split("/")):
            problem = f"new files under {min(unlisted)} are not listed"
            raise SuiteError(problem, "check it with a file grader")
        regex = f"new RegExp({_js(glob_pattern(self.path))})"
        test = f"output.created.some((name) => {regex}.test(name))"
        return {"type": "code", "code": _CREATED.format(test=test if self.exists else f"!{test}")}


class _Llm(_Source):
    criteria: Text = ""
    focus: Subject = Field(default_factory=lambda: _Subject(source="last_message"))
    target: Subject | None = None  # a regex grader's name for `focus`, which suites use here too

    @model_validator(mode="after")
    def _has_one_focus(self) -> "_Llm":
        if self.target is not None:
            if "focus" in self.model_fields_set:
                raise SuiteError('it has both "focus" and "target"', "keep one")
            self.focus = self.target
        return self

    def converted(self, body: str) -> Keys:
        if not (rubric := self.criteria.strip() or body):
            raise SuiteError("it has no criteria")
        if self.focus.source == "file":
            if self.focus.file.lower().endswith(_NOT_TEXT):
                raise SuiteError("the judge is shown text only")
            only = f"Judge only the file {self.focus.file}, as changed_files shows it."
            rubric = f"{only} If it is not there, the rubric is not met.\n\n{rubric}"
        paths = {"last_message": "final_reply", "files": "created", "mock_calls": "mock_calls"}
        path = paths.get(self.focus.source)
        return {"type": "rubric", "rubric": literal(rubric), **({"path": path} if path else {})}

    def difference(self) -> str | None:
        return {
            "trace": "the judge sees the conversation and its tool calls, not the raw trace",
            "file": "the judge sees the file within the whole run, and only if the run changed it",
        }.get(self.focus.source)


_TYPES: dict[str, type[_Source]] = {
    "regex": _Regex,
    "tool_used": _ToolUsed,
    "tool_order": _ToolOrder,
    "file_exists": _FileExists,
    "llm": _Llm,
}


def convert(source: SourceGrader) -> tuple[Keys, list[str]]:
    """The grader's keys, less its id, and how it differs from the original."""
    if source.keys.get("type") == "baseline":
        fix = "use a pairwise grader, with the reference reply as the case's expected"
        raise SuiteError("no grader compares a run with a reference transcript", fix)
    grader = parse_tagged(_TYPES, "type", source.keys, source.where)
    keys = grader.converted(source.body)
    keys |= {"weight": grader.weight} if grader.weight != 1 else {}
    keys |= {"description": grader.description} if grader.description else {}
    counts = "it counts toward the score, as under --ablation none" if grader.is_indicator() else ""
    return keys, [note for note in (grader.difference(), counts) if note]
