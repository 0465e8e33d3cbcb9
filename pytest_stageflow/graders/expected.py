"""Graders that compare with the case's answer: `reference`, `label` and `number`."""

import math
import re
import unicodedata
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from fractions import Fraction
from typing import Annotated, Any, Literal

from pydantic import Field, PrivateAttr

from pytest_stageflow.core.cases import Case
from pytest_stageflow.core.data import as_text, clip, show
from pytest_stageflow.core.errors import SuiteError, suggest
from pytest_stageflow.core.grades import EPSILON
from pytest_stageflow.core.options import listed
from pytest_stageflow.core.output import Output
from pytest_stageflow.graders.base import ComparesExpected, Finding, UnreadableError, last_match
from pytest_stageflow.graders.checks import (
    equal_as_json,
    is_number,
    json_hint,
    refuse_text_for_json,
)
from pytest_stageflow.graders.numbers import NumberError, last_number, show_number, whole_number
from pytest_stageflow.graders.text import looks_like_list, none_of, quoted, views
from pytest_stageflow.matching.patterns import TextPattern
from pytest_stageflow.matching.spellings import caseless, has_text, label_of, same_text
from pytest_stageflow.suite.fields import Share
from pytest_stageflow.suite.preparation import Preparation
from pytest_stageflow.targets.base import BuiltinTarget
from pytest_stageflow.targets.context import Context

# Above this, a few steps of a float's rounding come close to a whole unit.
_ROUNDING_LIMIT = 10**12


def _folded(text: str) -> str:
    return caseless(" ".join(text.split()))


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
            texts = [as_text(item) for item in listed(wanted)]
            met = {f"a text under {self.expected}": bool(texts)}
            return replace(self._mentions(value, texts), details={"met": met})
        if equal_as_json(value, wanted):
            return Finding(True, f"equals {show(wanted)}")
        if self.negate:
            refuse_text_for_json(value, wanted, case)
        return Finding(
            False, f"got {show(value)}, expected {show(wanted)}{json_hint(value, wanted)}"
        )

    def _mentions(self, value: Any, wanted: list[str]) -> Finding:
        texts = [_folded(text) for text in views(value)]
        found = [item for item in wanted if any(has_text(text, _folded(item)) for text in texts)]
        share = len(found) / len(wanted) if wanted else float(not self.negate)
        if self.negate:
            return none_of(found, wanted, 1 - share)
        missing = [item for item in wanted if item not in found]
        reason = f"found {len(found)} of {len(wanted)}"
        reason += f"; missing {quoted(missing)}" if missing else ""
        return Finding(share + EPSILON >= self.pass_at, reason, share)


class _PicksAnswer(ComparesExpected):
    """A grader whose `pattern` can pick the answer out of a longer text."""

    pattern: str | None = None

    _pattern: TextPattern | None = PrivateAttr()

    def prepare(self, preparation: Preparation, target: BuiltinTarget) -> None:
        super().prepare(preparation, target)
        self._pattern = TextPattern(self.pattern) if self.pattern else None

    def _answer(self, output: Output) -> str:
        """The text that is graded, or what the pattern picks out of it."""
        text = as_text(self.read(output))
        if self._pattern is None:
            return text
        answer = last_match(self._pattern, text)
        if answer is None:
            raise UnreadableError(f"{self._pattern} does not match")
        return answer


def _doubtful_labels(labels: dict[str, Case]) -> list[SuiteError]:
    """Warnings of labels that look mistyped, and so would fail a right answer."""
    warnings = []
    for label, case in labels.items():
        usual = unicodedata.normalize("NFKC", label).removesuffix(".")
        if not label:
            warnings.append(SuiteError("the label is blank", "fill it in", case.where))
        elif usual != label and usual in labels:
            problem = f"{show(label)} and {show(usual)} count as two labels"
            warnings.append(SuiteError(problem, "spell them alike", case.where))
    # pandas writes whole numbers so if their column has a gap.
    if labels and all(re.fullmatch(r"\d+\.0", label) for label in labels):
        label, case = next(iter(labels.items()))
        problem = f"labels are text, so the answer {label[:-2]} is not the label {label}"
        warnings.append(SuiteError(problem, 'drop ".0", or use a number grader', case.where))
    return warnings


class LabelGrader(_PicksAnswer):
    """The labels are equal, trimmed and in any case."""

    min_precision: Share | dict[str, Share] | None = None
    min_recall: Share | dict[str, Share] | None = None

    def prepare(self, preparation: Preparation, target: BuiltinTarget) -> None:
        super().prepare(preparation, target)
        labels: dict[str, Case] = {}  # each with the first case that has it
        for case in preparation.suite.cases:
            # `check` reports a missing label, in the cases to which this grader applies.
            with suppress(SuiteError):
                labels.setdefault(label_of(self.wanted(case)), case)
        preparation.warnings += _doubtful_labels(labels)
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
            given = label_of(self._answer(output))
        except UnreadableError as error:
            raise UnreadableError(str(error), {"expected": wanted, "predicted": None}) from None
        if same_text(given, wanted):
            given = wanted  # one label has one spelling in the summary
        details = {"expected": wanted, "predicted": given if given == wanted else clip(given, 200)}
        reason = f"got {show(given, 60)}"
        if given != wanted:
            reason += f", expected {show(wanted)}"
        return Finding(given == wanted, reason, details=details)


def _rounding(number: Fraction, wanted: Fraction) -> Fraction:
    """The difference that floats can cause, so that 0.30000000000000004 is 0.3."""
    if abs(wanted) >= _ROUNDING_LIMIT or number.denominator == wanted.denominator == 1:
        return Fraction(0)
    fits_a_float = Fraction(repr(float(wanted))) == wanted
    is_float_output = abs(number) < _ROUNDING_LIMIT and Fraction(repr(float(number))) == number
    return Fraction(4 * math.ulp(wanted)) if fits_a_float or is_float_output else Fraction(0)


class NumberGrader(_PicksAnswer):
    """The last number in the text is the expected one."""

    tolerance: Annotated[float, Field(ge=0)] = 0

    def check(self, case: Case) -> None:
        self._wanted_number(case)

    def _wanted_number(self, case: Case) -> Fraction:
        try:
            return whole_number(as_text(self.wanted(case)).strip())
        except NumberError:
            fix = 'write it like 1234.5, 1,234.5 or 3/4, or pick it out with "expected_pattern"'
            raise self.refuse(case, "a number", fix) from None

    async def grade(self, output: Output, case: Case, context: Context) -> Finding:
        wanted = self._wanted_number(case)
        try:
            number = last_number(self._answer(output))
        except NumberError as error:
            raise UnreadableError(str(error)) from None
        # By way of its text, since the float 0.3 is a little less than three tenths.
        tolerance = Decimal(repr(self.tolerance))
        if abs(number - wanted) - _rounding(number, wanted) <= tolerance:
            return Finding(True, f"got {show_number(number)}")
        return Finding(False, f"got {show_number(number)}, expected {show_number(wanted)}")
