"""Precision, recall and the confusion matrix of a `label` grader."""

from collections import Counter
from collections.abc import Iterable

from pydantic import BaseModel

from pytest_stageflow.core.grades import Grade

NO_LABEL = "(none)"


class ClassScores(BaseModel):
    precision: float | None
    recall: float
    f1: float
    support: int


class LabelReport(BaseModel):
    classes: dict[str, ClassScores]
    confusion: dict[str, dict[str, int]]  # expected, then predicted

    def worst(self, most: int) -> list[str]:
        """At most this many labels with the lowest F1, in alphabetical order."""
        return sorted(sorted(self.classes, key=lambda label: self.classes[label].f1)[:most])


def label_report(grades: Iterable[Grade]) -> LabelReport | None:
    pairs = Counter(
        (str(details["expected"]), str(details["predicted"] or NO_LABEL))
        for grade in grades
        if (details := grade.details) and "predicted" in details
    )
    confusion: dict[str, dict[str, int]] = {}
    predictions: Counter[str] = Counter()
    for (expected, predicted), count in sorted(pairs.items()):
        confusion.setdefault(expected, {})[predicted] = count
        predictions[predicted] += count
    classes = {}
    for name, row in confusion.items():
        right, support, given = row.get(name, 0), sum(row.values()), predictions[name]
        classes[name] = ClassScores(
            precision=right / given if given else None,
            recall=right / support,
            f1=2 * right / (support + given),
            support=support,
        )
    return LabelReport(classes=classes, confusion=confusion) if classes else None
