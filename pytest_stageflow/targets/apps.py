"""What the targets that run an app share, and which of the run's flags reach it."""

from collections.abc import Iterator

from pytest_stageflow.core.errors import Gap, SuiteError
from pytest_stageflow.suite.loading import Settings
from pytest_stageflow.suite.preparation import Preparation
from pytest_stageflow.suite.spec import Model
from pytest_stageflow.targets.app_tools import prepare_tools
from pytest_stageflow.targets.base import BuiltinTarget

ADD_CAPTURE = 'add "capture: true" to the target'


class AppTarget(BuiltinTarget):
    """A function, program or service that may call models itself. Only `capture` sees that."""

    model: Model | None = None  # replaces the app's own

    def is_captured(self) -> bool:
        return getattr(self, "capture", None) is not None

    def states_its_cost(self) -> bool:
        """Whether every answer says what it cost, so that the cost cap holds without `capture`."""
        return False

    def runs_user_code(self) -> bool:
        return True  # even for a URL, since a fixture may be what serves it

    def apply_flags(self, preparation: Preparation) -> None:
        """Settle the model that replaces the app's, or else name the flags that cannot reach it."""
        suite = preparation.suite
        prepare_tools(getattr(self, "capture", None), suite, is_in_process=self.kind == "python")
        if self.is_captured():
            # No default model counts, since an app has its own.
            if suite.settings.model or suite.has_own_model:
                preparation.choose_model(self.model)
            else:
                preparation.model = self.model
            return
        if self.model is not None:
            raise SuiteError(f'"model" cannot reach this {self.kind} target', ADD_CAPTURE)
        if suite.settings.model:
            # A gap, since the results would pass for those of a model that was never asked.
            problem = f"--eval-model does not reach this {self.kind} target"
            preparation.warnings.append(Gap(problem, ADD_CAPTURE, self.where))
        if flags := list(self._flags_about_calls(suite.settings)):
            # Only a note: the target still runs and is graded, and it may call no model at all.
            problem = f"{' and '.join(flags)} cannot reach any model call of this target"
            fix = f"if it makes some, {ADD_CAPTURE}"
            preparation.warnings.append(SuiteError(problem, fix, self.where))

    def _flags_about_calls(self, settings: Settings) -> Iterator[str]:
        if settings.only_replays:
            yield "--eval-cache=only"
        if settings.records:
            yield "--eval-record"
        if settings.has_max_cost and not self.states_its_cost():
            yield "--eval-max-cost"
