"""The base of every target."""

from abc import abstractmethod
from typing import Any

from pytest_stageflow.core.cases import Case
from pytest_stageflow.core.errors import Gap
from pytest_stageflow.core.options import Options
from pytest_stageflow.core.output import as_reported
from pytest_stageflow.matching.schemas import JsonSchema
from pytest_stageflow.suite.loading import Preparation, Suite
from pytest_stageflow.targets.context import Context


class Target(Options):
    """The base class of targets. Each field of a subclass is a key of the suite's `target`.

    Register a subclass with the hook `pytest_stageflow_targets`. One instance serves all trials,
    which overlap, so keep no state on it.

    Example:
        class Shout(Target):
            model: str

            async def run(self, case, context):
                messages = [{"role": "user", "content": case.input}]
                return (await context.chat(self.model, messages)).upper()
    """

    kind: str

    @abstractmethod
    def run(self, case: Case, context: Context) -> Any:
        """Answer one trial with text, JSON data, a message list or an `Output`. It may be `async`.

        The case has no `expected`. An exception makes the trial an error.
        """


class BuiltinTarget(Target):
    """The base of the plugin's own targets, which can find a suite's mistakes at collection.

    `prepare` is called once and `check` for each case, on pytest's thread. From then on the target
    is only read: `run` runs on the engine's event loop, for many trials at once.
    """

    def prepare(self, preparation: Preparation) -> None:
        """Read files and settle the model."""

    def check(self, case: Case, preparation: Preparation) -> None:
        """Raise SuiteError if the case cannot be run."""

    def view_of(self, case: Case) -> Case:
        """The case as `run` may see it."""
        return case.without_answers()

    def repeats(self, case: Case, suite: Suite) -> int:
        return suite.repeats

    def shows_whole_prompt(self) -> bool:
        """False where the user's own code, service or program may have a prompt of its own."""
        return False

    def is_captured(self) -> bool:
        """Whether its prompt and model are those of an app whose requests pass the plugin."""
        return False

    def apply_flags(self, preparation: Preparation) -> None:
        """After `prepare`: warn of the run's flags that cannot reach this target."""

    def can_repeat(self) -> bool:
        """Whether one more repeat gives one more answer."""
        return True

    def input_schema(self) -> dict[str, Any] | None:
        """The shape of a case's input, for a model that writes cases. None if it is unknown."""
        return None

    def answer_schema(self) -> JsonSchema | None:
        """The schema of the answer, for a `schema` grader that has none of its own."""
        return None

    def default_path(self) -> str:
        """The field of the output that graders read unless they have a `path`."""
        return "final_reply"

    def offered_tools(self) -> list[str] | None:
        """The names of the model's tools, or None if they are not known before it runs."""
        return None

    def can_report_calls(self) -> bool:
        return True

    def changes_workspace(self) -> bool:
        return False

    async def open_workspace(self, case: Case, context: Context) -> None:
        """If it `changes_workspace`: give the context one as the case starts with it."""

    def fixture_names(self) -> list[str]:
        """The pytest fixtures that `run` needs."""
        return []

    def runs_user_code(self) -> bool:
        return False

    def has_dry_run(self) -> bool:
        """Whether `run` can be called in a dry run, where nothing of the user's may run."""
        return not self.runs_user_code()


class UsersTarget(BuiltinTarget):
    """Runs a target class from a `conftest.py` as user code."""

    own: Target

    def apply_flags(self, preparation: Preparation) -> None:
        if preparation.suite.settings.model:
            # A gap, since the results would pass for those of a model that was never asked.
            problem = f"--eval-model does not reach this {self.kind} target"
            fix = "name the model in the suite, and run without the flag"
            preparation.warnings.append(Gap(problem, fix, self.own.where))

    def runs_user_code(self) -> bool:
        return True

    async def run(self, case: Case, context: Context) -> Any:
        return as_reported(await context.run_user_code(self.own.run, case, context))
