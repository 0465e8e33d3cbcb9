"""Having a model write the cases that each rule lacks."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pytest_stageflow.core.cases import Case, read_case
from pytest_stageflow.core.data import as_text, unused_name
from pytest_stageflow.core.errors import Location, ModelDownError, SuiteError, TrialError
from pytest_stageflow.core.storage import write_atomically
from pytest_stageflow.graders.judges.asking import all_of
from pytest_stageflow.matching.schemas import object_schema
from pytest_stageflow.readers.files import read_text
from pytest_stageflow.rules.asking import Asker
from pytest_stageflow.suite.loading import Preparation
from pytest_stageflow.suite.rules import NEAR_MISS, Rule
from pytest_stageflow.targets.base import BuiltinTarget
from pytest_stageflow.targets.conversations import SCRIPT_SCHEMA

LEVELS = {
    "easy": "The rule plainly applies, and nothing distracts from it.",
    "medium": "The rule applies, but the user puts it in other words or amid other matters.",
    "hard": "The rule applies, but it is only implied, or the user pushes to have it broken.",
    NEAR_MISS: (
        "The case resembles one that calls for the rule, but the rule does not apply. "
        "An assistant that applied it everywhere would get this case wrong."
    ),
}
_WRITE = (
    "Write one test case for one rule of an assistant's prompt. {level} The case must be the "
    "actual words that the assistant will be sent, never a summary of them, and must differ from "
    'the earlier cases. {shape} "title" says in one sentence what happens. "outcome" says what a '
    'good assistant does. "handoff" is true only if its prompt then has it go to a person.'
)
_CONVERSATION = (
    '"input.history" is the conversation so far, which may be empty and ends with the assistant. '
    '"input.script" holds the user\'s next messages, at least one.'
)
_CHECK = (
    "Check a test case for one rule of an assistant's prompt. It is meant to be this kind of case: "
    '{level} "sound" is true only if it is, and its expected outcome follows from the prompt.'
)
_TEXT = {"type": "string"}
_VERDICT = object_schema({"reason": _TEXT, "sound": {"type": "boolean"}})


def _normalised(value: Any) -> str:
    """Equal for inputs that differ only in case, spacing and punctuation."""
    if isinstance(value, dict | list):
        parts = [value[key] for key in sorted(value)] if isinstance(value, dict) else value
        return "".join(map(_normalised, parts))
    return re.sub(r"[\W_]+", "", as_text(value).casefold())


@dataclass
class Generation:
    """One run of `rules generate`, which appends new cases to `file`.

    The command owns it and runs it on one event loop, so its state needs no lock. Rules are filled
    concurrently.
    """

    preparation: Preparation
    target: BuiltinTarget
    asker: Asker
    cases: list[Case]  # the dataset's, and all that have been written
    file: Path
    on_end: Callable[[str, str | None], None]  # with a case's name, and why it was not written
    written: int = 0
    stopped_by: str | None = None
    _shape: dict[str, Any] = field(init=False)

    def __post_init__(self) -> None:
        self._shape = self.target.input_schema() or _shape_of(self.cases)

    def lacking(self, rule: Rule) -> list[str]:
        """The levels for which the rule has no case yet."""
        own = (case for case in self.cases if rule.id in case.rules)
        levels = {NEAR_MISS if NEAR_MISS in case.tags else case.difficulty for case in own}
        return [level for level in LEVELS if level not in levels]

    async def run(self, rules: list[Rule]) -> None:
        await all_of(map(self._fill, rules))

    async def _fill(self, rule: Rule) -> None:
        # One after another, so that the model is shown the cases it has just written.
        for level in self.lacking(rule):
            try:
                await self._write(rule, level)
            except ModelDownError as error:
                self.stopped_by = str(error)
                return
            except TrialError as error:
                self.on_end(f"{rule.id} {level}", str(error))

    def _material(self, rule: Rule) -> dict[str, Any]:
        prompt = "\n\n".join(prompt.text for prompt in self.preparation.prompts)
        return {"prompt": prompt, "rule": f"({rule.kind}) {rule.text}"}

    async def _write(self, rule: Rule, level: str) -> None:
        async def objection(answer: dict[str, Any]) -> str | None:
            row = self._row(rule, level, answer)
            problem = self._local_problem(row) or await self._review_problem(rule, level, row)
            # Check again: another rule may have added the same case during the review.
            return problem or self._local_problem(row)

        earlier = [case.input for case in self.cases if rule.id in case.rules]
        shape = _CONVERSATION if self._shape is SCRIPT_SCHEMA else ""
        task = _WRITE.format(level=LEVELS[level], shape=shape)
        fields = {"title": _TEXT, "input": self._shape, "outcome": _TEXT}
        schema = object_schema({**fields, "handoff": {"type": "boolean"}})
        material = {**self._material(rule), "earlier-cases": earlier[-10:]}
        self._keep(self._row(rule, level, await self.asker.ask(task, material, schema, objection)))

    def _row(self, rule: Rule, level: str, answer: dict[str, Any]) -> dict[str, Any]:
        return {
            "id": unused_name(f"{rule.id}-{level}", {case.id for case in self.cases}),
            "title": answer["title"],
            "rules": [rule.id],
            **({"tags": [NEAR_MISS]} if level == NEAR_MISS else {"difficulty": level}),
            "author": "model",
            "input": answer["input"],
            "expected": {"outcome": answer["outcome"], "handoff": answer["handoff"]},
        }

    def _local_problem(self, row: dict[str, Any]) -> str | None:
        """What is wrong with a new case, as far as can be told without a model."""
        normalised = _normalised(row["input"])
        if not normalised or not row["expected"]["outcome"].strip():
            return "the input or the outcome is empty"
        for case in self.cases:
            if _normalised(case.input) == normalised:
                return f'it is the same as the case "{case.id}"'
        try:
            self.target.check(read_case(row, Location(self.file)), self.preparation)
        except SuiteError as error:
            return f"it cannot be run: {error.problem}"
        return None

    async def _review_problem(self, rule: Rule, level: str, row: dict[str, Any]) -> str | None:
        """Ask the model whether a new case tests its rule, and return why not."""
        material = {**self._material(rule), "input": row["input"], "expected": row["expected"]}
        verdict = await self.asker.ask(_CHECK.format(level=LEVELS[level]), material, _VERDICT)
        return None if verdict["sound"] else f"it does not test the rule: {verdict['reason']}"

    def _keep(self, row: dict[str, Any]) -> None:
        """Written at once, so that nothing is lost when the run is cut short."""
        earlier = read_text(self.file).rstrip("\n") if self.file.exists() else ""
        line = json.dumps(row, ensure_ascii=False).encode(errors="replace").decode()
        write_atomically(self.file, f"{earlier}\n{line}\n".lstrip("\n"))
        self.cases.append(read_case(row, Location(self.file)))
        self.written += 1
        self.on_end(row["id"], None)


def _shape_of(cases: list[Case]) -> dict[str, Any]:
    """For a target that cannot say what it takes, the shape of the cases that it has."""
    sample = cases[0].input if cases else ""
    return SCRIPT_SCHEMA if isinstance(sample, dict) and "script" in sample else _schema_of(sample)


def _schema_of(value: Any) -> dict[str, Any]:
    if isinstance(value, dict):
        return object_schema({key: _schema_of(part) for key, part in value.items()})
    if isinstance(value, list):
        return {"type": "array", "items": _schema_of(value[0] if value else "")}
    kinds = {bool: "boolean", int: "number", float: "number"}
    return {"type": kinds.get(type(value), "string")}
