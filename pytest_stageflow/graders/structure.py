"""Graders of data: `schema`, `json` and `field`."""

import json
from typing import Annotated, Any

from pydantic import Field, PrivateAttr

from pytest_stageflow.core.cases import Case
from pytest_stageflow.core.data import show
from pytest_stageflow.core.errors import SuiteError
from pytest_stageflow.core.output import Output
from pytest_stageflow.graders.base import (
    BuiltinGrader,
    Finding,
    OutputPath,
    UnreadableError,
    why_missing,
)
from pytest_stageflow.graders.checks import Check
from pytest_stageflow.graders.judges.asking import json_objects
from pytest_stageflow.matching.paths import MISSING
from pytest_stageflow.matching.schemas import JsonSchema
from pytest_stageflow.suite.fields import Schema
from pytest_stageflow.suite.loading import Preparation
from pytest_stageflow.targets.base import BuiltinTarget
from pytest_stageflow.targets.context import Context

# The parts of an output that say how an answer came about. No wrong answer changes them.
_METERS = ("usage", "latency_ms", "status", "stop_reason", "model", "program_version")


class SchemaGrader(BuiltinGrader):
    """The payload is valid under a JSON Schema."""

    own_schema: Schema | None = Field(None, alias="schema")

    _schema: JsonSchema = PrivateAttr()

    def prepare(self, preparation: Preparation, target: BuiltinTarget) -> None:
        if (schema := self.own_schema or target.answer_schema()) is None:
            fix = 'give the grader a "schema", or the target an "output_schema"'
            raise SuiteError("there is no schema to check against", fix)
        self._schema = schema

    async def grade(self, output: Output, case: Case, context: Context) -> Finding:
        if output.payload is None:
            raise UnreadableError(f"the reply is not JSON: {show(output.final_reply, 60)}")
        problem = self._schema.mismatch(output.data()["payload"])
        return Finding(problem is None, problem or "the payload is valid")


class JsonGrader(BuiltinGrader):
    """The reply is JSON as it stands, or has a JSON object in it."""

    own_schema: Schema | None = Field(None, alias="schema")
    anywhere: bool = False

    async def grade(self, output: Output, case: Case, context: Context) -> Finding:
        found = self._found(output)
        if not found:
            problem = "holds no JSON object" if self.anywhere else "is not bare JSON"
            return Finding(False, f"the reply {problem}: {show(output.final_reply, 60)}")
        if self.own_schema is None:
            return Finding(True, "there is JSON")
        problems = [self.own_schema.mismatch(each) for each in found]
        if None in problems:
            return Finding(True, "the JSON is valid")
        return Finding(False, str(problems[0]))

    def _found(self, output: Output) -> list[Any]:
        if not output.final_reply and output.payload is not None:
            return [output.data()["payload"]]
        if self.anywhere:
            return [found for _, found in json_objects(output.final_reply)]
        try:
            # `int` refuses NaN and Infinity, which Python's reader would otherwise take.
            return [json.loads(output.final_reply, parse_constant=int)]
        except (ValueError, RecursionError):
            return []


class FieldCheck(Check):
    path: OutputPath

    def finds_value_in(self, data: dict[str, Any]) -> bool:
        if self.path.steps[0] == "payload" and data.get("payload") is None:
            return False
        values = self.path.find_all(data)
        takes_null = self.op in ("equals", "not_equals", "in")
        return MISSING not in values and (takes_null or None not in values)


class FieldGrader(BuiltinGrader):
    """Each check holds for the value at its path."""

    checks: Annotated[list[FieldCheck], Field(min_length=1)]

    def check(self, case: Case) -> None:
        for check in self.checks:
            check.operand(case)

    def _checks_of_the_answer(self) -> list[FieldCheck]:
        return [check for check in self.checks if check.path.steps[0] not in _METERS]

    def only_forbids(self, case: Case) -> bool:
        return all(check.is_limit for check in self._checks_of_the_answer())

    def is_reached_by(self, wrong: Output, right: Output | None, case: Case) -> bool:
        if self.transform:
            return True
        data = wrong.data()
        checks = self._checks_of_the_answer()
        if lacking := [check for check in checks if not check.finds_value_in(data)]:
            return any(check.only_asks_for_presence for check in lacking)
        if right is None or not checks or any(check.only_asks_for_presence for check in checks):
            return True
        # A change in a value that is only limited is no reason to fail, unless all are limits.
        demands = [check for check in checks if not check.is_limit] or checks
        return any(each.path.find_all(data) != each.path.find_all(right.data()) for each in demands)

    async def grade(self, output: Output, case: Case, context: Context) -> Finding:
        data = output.data()
        misses = []
        for check in self.checks:
            if check.path.steps[0] == "payload" and output.payload is None:
                raise UnreadableError(why_missing(check.path, output))
            values = check.path.find_all(data)
            misses.append(check.miss(check.path.text, values, case, is_negated=self.negate))
        reason = "; ".join(filter(None, misses))
        return Finding(not reason, reason or "every check holds")
