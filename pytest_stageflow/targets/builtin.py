"""The built-in targets, registered through the hook that users have too."""

import pluggy

from pytest_stageflow.targets.agent.target import AgentTarget, InternalAgentTarget
from pytest_stageflow.targets.base import Target
from pytest_stageflow.targets.command.target import CommandTarget
from pytest_stageflow.targets.http.target import HttpTarget
from pytest_stageflow.targets.prompt import PromptTarget
from pytest_stageflow.targets.python.target import PythonTarget
from pytest_stageflow.targets.recorded import RecordedTarget
from pytest_stageflow.targets.stage import StageTarget


@pluggy.HookimplMarker("pytest")(trylast=True)
def pytest_stageflow_targets() -> dict[str, type[Target]]:
    return {
        "prompt": PromptTarget,
        "stage": StageTarget,
        "agent": AgentTarget,
        "internal_agent": InternalAgentTarget,
        "python": PythonTarget,
        "http": HttpTarget,
        "command": CommandTarget,
        "recorded": RecordedTarget,
    }
