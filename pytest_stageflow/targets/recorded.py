"""`kind: recorded`: the dataset already holds the outputs."""

from pytest_stageflow.calls.messages.transcripts import read_answer
from pytest_stageflow.core.cases import Case
from pytest_stageflow.core.data import plain
from pytest_stageflow.core.errors import SuiteError, TrialError
from pytest_stageflow.core.output import Output
from pytest_stageflow.suite.loading import Preparation, Suite
from pytest_stageflow.targets.base import BuiltinTarget
from pytest_stageflow.targets.context import Context


class RecordedTarget(BuiltinTarget):
    """Runs nothing, and grades the case's `output` or `outputs`."""

    def check(self, case: Case, preparation: Preparation) -> None:
        if (case.output is None) == (not case.outputs):
            raise SuiteError('the case needs "output" or "outputs"', "give one of them", case.where)
        try:
            for value in case.outputs or [case.output]:
                read_answer(value)
        except TrialError as error:
            problem, _, fix = str(error).partition("\n  fix: ")
            raise SuiteError(problem, fix, case.where) from None

    def view_of(self, case: Case) -> Case:
        return case

    def repeats(self, case: Case, suite: Suite) -> int:
        """As many as there are `outputs`, so that none is dropped or graded twice."""
        if case.outputs:
            return min(len(case.outputs), suite.settings.repeats or len(case.outputs))
        return suite.repeats

    def can_repeat(self) -> bool:
        return False

    async def run(self, case: Case, context: Context) -> Output:
        return read_answer(plain(case.outputs[context.repeat - 1] if case.outputs else case.output))
