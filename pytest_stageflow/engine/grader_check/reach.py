"""Which graders are given a wrong answer: those that can read it, and those of a group."""

from pytest_stageflow.core.cases import Case
from pytest_stageflow.core.output import Output
from pytest_stageflow.engine.trials import WrongAnswer
from pytest_stageflow.graders.base import BuiltinGrader, Grader
from pytest_stageflow.graders.groups import GroupGrader, is_ban, reads_workspace, ungrouped


def reached_part(
    wrong: WrongAnswer, grader: Grader, case: Case, right: Output | None
) -> Grader | None:
    """The grader as it should grade the wrong answer, or None if that does not reach it.

    A group keeps the members that are reached, as a case does. `right` is the target's own answer,
    if that passed.
    """
    if not isinstance(grader, GroupGrader):
        if reads_workspace(grader):
            return grader if wrong.has_workspace else None
        return grader if _reaches(wrong.output, grader, case, right) else None
    parts = [(member, reached_part(wrong, member, case, right)) for member in grader.members]
    kept = [part for _, part in parts if part is not None]
    if not kept or (not is_ban(grader, case) and all(is_ban(k, case) for k in kept)):
        return None
    if grader.match == "any":
        # Failing the others shows nothing while a member is left that might pass any answer.
        left = (member for member, part in parts if part is None)
        if right is None and len(kept) < len(parts):
            return None
        if right is not None and any(_can_read(right, member, case) for member in left):
            return None
    group = grader.model_copy()
    group.adopt(kept)
    return group


def _can_read(output: Output, grader: Grader, case: Case) -> bool:
    members = ungrouped([grader])
    return any(reads_workspace(each) or _reaches(output, each, case, None) for each in members)


def _reaches(wrong: Output, grader: Grader, case: Case, right: Output | None) -> bool:
    return not isinstance(grader, BuiltinGrader) or grader.is_reached_by(wrong, right, case)
