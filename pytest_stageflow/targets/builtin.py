"""The built-in targets, registered through the hook that users have too."""

import pluggy

from pytest_stageflow.core.lazy_types import LazyTypes


@pluggy.HookimplMarker("pytest")(trylast=True)
def pytest_stageflow_targets() -> LazyTypes:
    return LazyTypes(
        prompt="targets.prompt:PromptTarget",
        stage="targets.prompt:StageTarget",
        agent="targets.agent.target:AgentTarget",
        internal_agent="targets.agent.target:InternalAgentTarget",
        python="targets.python.target:PythonTarget",
        http="targets.http.target:HttpTarget",
        command="targets.command.target:CommandTarget",
        recorded="targets.recorded:RecordedTarget",
    )
