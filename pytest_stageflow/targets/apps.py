"""What the targets that run an app share, and which of the run's flags reach it."""

from collections.abc import Iterator

from pytest_stageflow.capture.options import Capture, CaptureOptions
from pytest_stageflow.core.errors import Gap, SuiteError, suggest
from pytest_stageflow.suite.loading import Preparation, Settings, Suite
from pytest_stageflow.suite.mocks import mocks_of
from pytest_stageflow.suite.spec import Model
from pytest_stageflow.targets.base import BuiltinTarget


def prepare_tools(options: CaptureOptions | None, suite: Suite, *, is_in_process: bool) -> None:
    """Hook the named functions. A tool or a mock that would be passed over is a SuiteError."""
    tools = options.tools if options else {}
    for name, tool in tools.items():
        where = tool.where or suite.place_of("target")
        if tool.function is not None and not is_in_process:
            problem = f'the function of "{name}" runs in another process, out of capture\'s reach'
            raise SuiteError(problem, 'use a python target, or name a "request"', where)
        if tool.function is not None:
            from pytest_stageflow.capture.in_process.for_functions import hook_function

            tool.bind(hook_function(tool.function, where))
        elif not (is_in_process or (options and options.base_urls)):
            problem = f'the request of "{name}" would not pass the gateway'
            fix = "name the variable that holds its URL in capture.base_urls"
            raise SuiteError(problem, fix, where)
    for case in suite.cases:
        for name in mocks_of(case).keys() - tools.keys():
            problem = f'tool_mocks has "{name}", but the app would run its own tool'
            fix = suggest(
                name, tools, f"name it in the target: capture: {{tools: {{{name}: ...}}}}"
            )
            raise SuiteError(problem, fix, case.where)


ADD_CAPTURE = 'add "capture: true" to the target'


class AppTarget(BuiltinTarget):
    """A function, program or service that may call models itself. Only `capture` sees that."""

    model: Model | None = None  # replaces the app's own
    capture: Capture = None

    def is_captured(self) -> bool:
        return self.capture is not None

    def states_its_cost(self) -> bool:
        """Whether every answer says what it cost, so that the cost cap holds without `capture`."""
        return False

    def runs_user_code(self) -> bool:
        return True  # even for a URL, since a fixture may be what serves it

    def apply_flags(self, preparation: Preparation) -> None:
        """Settle the model that replaces the app's, or else name the flags that cannot reach it."""
        suite = preparation.suite
        prepare_tools(self.capture, suite, is_in_process=self.kind == "python")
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
