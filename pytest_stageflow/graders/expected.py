"""Graders that compare with the case's answer: as text, a label, a number or a ranking."""

import math
import re
import unicodedata
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from fractions import Fraction
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt, PositiveInt, PrivateAttr

from pytest_stageflow.calls.types import Request
from pytest_stageflow.core.cases import Case
from pytest_stageflow.core.data import as_text, clip, show
from pytest_stageflow.core.errors import SuiteError, TrialError, suggest
from pytest_stageflow.core.grades import EPSILON
from pytest_stageflow.core.options import listed
from pytest_stageflow.core.output import Output
from pytest_stageflow.graders.base import (
    ComparesExpected,
    Finding,
    LacksValueError,
    UnreadableError,
    fill,
    last_match,
)
from pytest_stageflow.graders.checks import (
    equal_as_json,
    is_number,
    json_hint,
    refuse_text_for_json,
)
from pytest_stageflow.graders.numbers import NumberError, last_number, show_number, whole_number
from pytest_stageflow.graders.text import looks_like_list, none_of, quoted, views
from pytest_stageflow.matching.paths import DataPath
from pytest_stageflow.matching.patterns import TextPattern
from pytest_stageflow.matching.spellings import caseless, composed, has_text, label_of, same_text
from pytest_stageflow.suite.fields import Share, TemplateText
from pytest_stageflow.suite.loading import Preparation
from pytest_stageflow.suite.spec import Model
from pytest_stageflow.targets.base import BuiltinTarget
from pytest_stageflow.targets.context import Context

Metric = Literal["recall", "precision", "mrr", "ndcg"]


def measure(metric: Metric, ranking: list[str], relevant: dict[str, float], k: int | None) -> float:
    """The metric as trec_eval defines it. `relevant` holds at least one grade, each above 0.

    A document that is listed again takes up a rank, and earns nothing more.
    """
    unseen = dict(relevant)
    gains = [unseen.pop(name, 0) for name in ranking[:k]]
    hits = [rank for rank, gain in enumerate(gains, 1) if gain]
    if not hits:
        return 0.0
    if metric == "recall":
        return len(hits) / len(relevant)
    if metric == "precision":
        return len(hits) / (k or len(ranking))
    if metric == "mrr":
        return 1 / hits[0]
    return min(1.0, _dcg(gains) / _dcg(sorted(relevant.values(), reverse=True)[:k]))


def _dcg(gains: list[float]) -> float:
    return math.fsum(gain / math.log2(rank + 1) for rank, gain in enumerate(gains, 1))


def _id_of(document: Any) -> str | None:
    """An id as text, so that 7, 7.0 and "7" are one document. None if it is no id."""
    if isinstance(document, dict):
        document = document.get("id")
    if isinstance(document, float) and document.is_integer():
        document = int(document)
    if is_number(document) or isinstance(document, str):
        return as_text(document).strip() or None
    return None


class RetrievalGrader(ComparesExpected):
    """The first `k` documents hold the relevant ones."""

    metric: Metric = "recall"
    k: PositiveInt | None = None
    pass_at: Share = 1

    def prepare(self, preparation: Preparation, target: BuiltinTarget) -> None:
        self._path = self.path or DataPath.parse("payload")

    def negates_itself(self) -> bool:
        return True

    def wanted(self, case: Case) -> dict[str, float]:
        """The grade of each relevant document."""
        wanted = given = super().wanted(case)
        if looks_like_list(given):
            raise self.refuse(case, given, "a list", "name its column NAME:json")
        if isinstance(wanted, dict) and "id" not in wanted:
            wanted = [{"id": name, "relevance": grade} for name, grade in wanted.items()]
        relevant: dict[str, float] = {}
        for document in [] if wanted == "" else listed(wanted):
            name = _id_of(document)
            grade = document.get("relevance", 1) if isinstance(document, dict) else 1
            if name is None or not is_number(grade):
                fix = 'point "expected" at a list like [a, b], or at grades like {a: 2, b: 1}'
                raise self.refuse(case, given, "the ids of the relevant documents", fix)
            if grade > 0:
                relevant[name] = max(grade, relevant.get(name, 0))
        if not relevant:
            problem = f"the case has no relevant document at {self.expected}"
            raise LacksValueError(problem, "list at least one")
        return relevant

    def _ranking(self, output: Output) -> list[str]:
        documents = self.read(output)
        if not isinstance(documents, list):
            raise UnreadableError(f"{self._path} is not a list: {show(documents)}")
        ranking = []
        for document in documents[: self.k]:
            name = _id_of(document)
            if name is None:
                hint = f"point path at the ids, like {self._path}[*].source"
                raise UnreadableError(f"a document has no id: {show(document)}; {hint}")
            ranking.append(name)
        return ranking

    async def grade(self, output: Output, case: Case, context: Context) -> Finding:
        ranking, relevant = self._ranking(output), self.wanted(case)
        score = measure(self.metric, ranking, relevant, self.k)
        if self.negate:
            found = [name for name in relevant if name in ranking]
            return none_of(found, list(relevant), 1 - score)
        label = self.metric if self.k is None else f"{self.metric}@{self.k}"
        reason = f"{label} is {score:.3g}"
        missing = [name for name in relevant if name not in ranking]
        if missing:
            reason += f"; missing {quoted(missing)}"
        if score < 1:
            reason += f"; got {show(ranking)}"
        return Finding(score + EPSILON >= self.pass_at, reason, score)


class _ComparesText(ComparesExpected):
    """A grader whose text to compare with may be given in `value`."""

    value: TemplateText | None = None

    def prepare(self, preparation: Preparation, target: BuiltinTarget) -> None:
        super().prepare(preparation, target)
        if self.value is not None and {"expected", "expected_pattern"} & self.model_fields_set:
            raise SuiteError('"value" and "expected" are both given', "keep one of them")

    def wanted(self, case: Case) -> Any:
        return super().wanted(case) if self.value is None else fill(self.value, case)


class DistanceGrader(_ComparesText):
    """Few enough characters must be added, removed or replaced to get the expected text."""

    max_edits: NonNegativeInt

    async def grade(self, output: Output, case: Case, context: Context) -> Finding:
        from rapidfuzz.distance import Levenshtein

        texts = [composed(as_text(each)) for each in (self.read(output), self.wanted(case))]
        edits = Levenshtein.distance(*texts)
        reason = f"the edit distance is {edits}, and may be {self.max_edits}"
        return Finding(edits <= self.max_edits, reason)


class SimilarityGrader(_ComparesText):
    """The text's embedding is close to the expected text's."""

    calls_models = True

    model: Model
    pass_at: Share = 0.8

    def prepare(self, preparation: Preparation, target: BuiltinTarget) -> None:
        super().prepare(preparation, target)
        if self.model.is_local:
            fix = "name an embedding model, such as openai/text-embedding-3-small"
            raise SuiteError("local models give no embeddings", fix)

    async def grade(self, output: Output, case: Case, context: Context) -> Finding:
        texts = [as_text(self.read(output)), as_text(self.wanted(case))]
        if not texts[0].strip():
            raise UnreadableError("there is no text to compare")
        one, other = (await context.answer(Request(self.model, embed=texts))).vectors
        lengths = math.hypot(*one) * math.hypot(*other)
        if len(one) != len(other) or not 0 < lengths < math.inf:
            raise TrialError(f"{self.model.name}: the embeddings cannot be compared")
        cosine = math.fsum(a * b for a, b in zip(one, other, strict=True)) / lengths
        reason = f"cosine {cosine:.3f}, needs {self.pass_at:g}"
        return Finding(cosine + EPSILON >= self.pass_at, reason, min(max(cosine, 0.0), 1.0))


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
            raise self.refuse(case, wanted, "a list", "name its column NAME:json")
        if not all(is_number(x) or (isinstance(x, str) and x.strip()) for x in listed(wanted)):
            raise self.refuse(case, wanted, "a list of texts", "list what the reply should mention")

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
        if isinstance(given := self.wanted(case), dict):
            raise self.refuse(case, given, "one label", 'point "expected" at the key that holds it')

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

    def wanted(self, case: Case) -> Fraction:
        given = super().wanted(case)
        try:
            return whole_number(as_text(given).strip())
        except NumberError:
            fix = 'write it like 1234.5, 1,234.5 or 3/4, or pick it out with "expected_pattern"'
            raise self.refuse(case, given, "a number", fix) from None

    async def grade(self, output: Output, case: Case, context: Context) -> Finding:
        wanted = self.wanted(case)
        try:
            number = last_number(self._answer(output))
        except NumberError as error:
            raise UnreadableError(str(error)) from None
        # By way of its text, since the float 0.3 is a little less than three tenths.
        tolerance = Decimal(repr(self.tolerance))
        if abs(number - wanted) - _rounding(number, wanted) <= tolerance:
            return Finding(True, f"got {show_number(number)}")
        return Finding(False, f"got {show_number(number)}, expected {show_number(wanted)}")
