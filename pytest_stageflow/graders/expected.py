"""Graders that compare with the case's answer: `reference`, `label` and `number`."""

import math
import re
from typing import Annotated, Any, Literal

from pydantic import Field, PrivateAttr

from pytest_stageflow.graders.base import EPSILON, ComparesExpected, Finding, UnreadableError
from pytest_stageflow.graders.checks import (
    equal_as_json,
    is_number,
    json_hint,
    refuse_text_for_json,
)
from pytest_stageflow.graders.text import looks_like_list, none_of, quoted, views
from pytest_stageflow.suite.cases import Case
from pytest_stageflow.suite.data import as_text, clip, show
from pytest_stageflow.suite.errors import SuiteError, suggest
from pytest_stageflow.suite.fields import Share, listed
from pytest_stageflow.suite.loading import Suite
from pytest_stageflow.suite.patterns import Pattern
from pytest_stageflow.targets.base import BuiltinTarget
from pytest_stageflow.targets.context import Context
from pytest_stageflow.targets.output import Output

_NUMBER = re.compile(
    r"(?P<minus>(?<![\w)])[-\u2212])?[$\u20ac\xa3]?"
    r"(?P<digits>(?:[0-9]{1,3}(?:,[0-9]{3})+(?![0-9])|[0-9]+)(?:\.[0-9]+)?|(?<![\w.])\.[0-9]+)"
    r"(?P<power>[eE][-+]?[0-9]{1,2}\b)?"
)


def _folded(text: str) -> str:
    return " ".join(text.split()).casefold()


class ReferenceGrader(ComparesExpected):
    """The value equals the expected one, or mentions each expected text."""

    mode: Literal["equals", "each_mentioned"] = "equals"
    pass_at: Share = 1

    def check(self, case: Case) -> None:
        wanted = self.wanted(case)
        if self.mode == "equals":
            return
        if looks_like_list(wanted):
            raise self.refuse(case, "a list", "name its column NAME:json")
        if not all(is_number(x) or (isinstance(x, str) and x.strip()) for x in listed(wanted)):
            raise self.refuse(case, "a list of texts", "list what the reply should mention")

    def negates_itself(self) -> bool:
        return self.mode == "each_mentioned"

    async def grade(self, output: Output, case: Case, context: Context) -> Finding:
        value, wanted = self.read(output), self.wanted(case)
        if self.mode == "each_mentioned":
            return self._mentions(value, [as_text(item) for item in listed(wanted)])
        if equal_as_json(value, wanted):
            return Finding(True, f"equals {show(wanted)}")
        if self.negate:
            refuse_text_for_json(value, wanted, case)
        return Finding(
            False, f"got {show(value)}, expected {show(wanted)}{json_hint(value, wanted)}"
        )

    def _mentions(self, value: Any, wanted: list[str]) -> Finding:
        texts = [_folded(text) for text in views(value)]
        found = [item for item in wanted if any(_folded(item) in text for text in texts)]
        share = len(found) / len(wanted) if wanted else float(not self.negate)
        if self.negate:
            return none_of(found, wanted, 1 - share)
        missing = [item for item in wanted if item not in found]
        reason = f"found {len(found)} of {len(wanted)}"
        reason += f"; missing {quoted(missing)}" if missing else ""
        return Finding(share + EPSILON >= self.pass_at, reason, share)


def label_of(value: Any) -> str:
    return as_text(value).strip().casefold()


class LabelGrader(ComparesExpected):
    """The labels are equal, trimmed and in any case."""

    min_precision: Share | dict[str, Share] | None = None
    min_recall: Share | dict[str, Share] | None = None

    def prepare(self, suite: Suite, target: BuiltinTarget) -> None:
        super().prepare(suite, target)
        values = (self.expected.find(case.data()) for case in suite.cases)
        labels = {label_of(value) for value in values if value is not None}
        for floors in (self.min_precision, self.min_recall):
            for name in floors if isinstance(floors, dict) else ():
                if label_of(name) not in labels:
                    raise SuiteError(f'no case has the label "{name}"', suggest(name, labels))

    def check(self, case: Case) -> None:
        if isinstance(self.wanted(case), dict):
            raise self.refuse(case, "one label", 'point "expected" at the key that holds it')

    async def grade(self, output: Output, case: Case, context: Context) -> Finding:
        wanted = label_of(self.wanted(case))
        try:
            given = label_of(self.read(output))
        except UnreadableError as error:
            raise UnreadableError(str(error), {"expected": wanted, "predicted": None}) from None
        details = {"expected": wanted, "predicted": given if given == wanted else clip(given, 200)}
        reason = f"got {show(given, 60)}" + (
            "" if given == wanted else f", expected {show(wanted)}"
        )
        return Finding(given == wanted, reason, details=details)


def _to_float(found: re.Match[str]) -> float:
    number = float(found["digits"].replace(",", "") + (found["power"] or ""))
    return -number if found["minus"] else number


class NumberGrader(ComparesExpected):
    """The last number in the text is the expected one."""

    pattern: str | None = None
    tolerance: Annotated[float, Field(ge=0)] = 0

    _pattern: Pattern | None = PrivateAttr()

    def prepare(self, suite: Suite, target: BuiltinTarget) -> None:
        super().prepare(suite, target)
        self._pattern = Pattern(self.pattern) if self.pattern else None

    def check(self, case: Case) -> None:
        self._wanted_number(case)

    def _wanted_number(self, case: Case) -> float:
        if found := _NUMBER.fullmatch(as_text(self.wanted(case)).strip().removesuffix("%")):
            return _to_float(found)
        raise self.refuse(case, "a number", "write it like 1234.5 or 1,234.5")

    async def grade(self, output: Output, case: Case, context: Context) -> Finding:
        text, wanted = as_text(self.read(output)), self._wanted_number(case)
        if self._pattern is not None:
            if not (matches := self._pattern.find_all(text)):
                raise UnreadableError(f"{self._pattern} does not match")
            text = next(filter(None, matches[-1].groups()), matches[-1][0])
        if not (numbers := list(_NUMBER.finditer(text))):
            raise UnreadableError(f"there is no number in {show(text, 60)}")
        number = _to_float(numbers[-1])
        # A few steps of rounding in floats are no miss.
        passed = abs(number - wanted) <= self.tolerance + 4 * math.ulp(wanted)
        return Finding(
            passed, f"got {number:.15g}" + ("" if passed else f", expected {wanted:.15g}")
        )
