"""How close two texts are: `distance` in their letters, and `similarity` in their meaning."""

import math
from typing import Any

from pydantic import NonNegativeInt

from pytest_stageflow.calls.types import Request
from pytest_stageflow.core.cases import Case
from pytest_stageflow.core.data import as_text
from pytest_stageflow.core.errors import SuiteError, TrialError
from pytest_stageflow.core.grades import EPSILON
from pytest_stageflow.core.output import Output
from pytest_stageflow.graders.base import ComparesExpected, Finding, UnreadableError, fill
from pytest_stageflow.matching.spellings import composed
from pytest_stageflow.suite.fields import Share, TemplateText
from pytest_stageflow.suite.preparation import Preparation
from pytest_stageflow.suite.spec import Model
from pytest_stageflow.targets.base import BuiltinTarget
from pytest_stageflow.targets.context import Context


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

    model: Model
    pass_at: Share = 0.8

    def prepare(self, preparation: Preparation, target: BuiltinTarget) -> None:
        super().prepare(preparation, target)
        if self.model.is_local:
            fix = "name an embedding model, such as openai/text-embedding-3-small"
            raise SuiteError("local models give no embeddings", fix)

    def calls_models(self) -> bool:
        return True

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
