"""Checking at collection that each tool in `capture.tools`, and each mock, can be reached."""

from pytest_stageflow.capture.options import CaptureOptions
from pytest_stageflow.core.errors import SuiteError, suggest
from pytest_stageflow.suite.loading import Suite
from pytest_stageflow.suite.mocks import mocks_of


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
