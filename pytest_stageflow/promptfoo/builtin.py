"""`kind: promptfoo`, registered through the hook that users have too."""

import pluggy

from pytest_stageflow.promptfoo.runtime.target import PromptfooTarget
from pytest_stageflow.targets.base import Target


@pluggy.HookimplMarker("pytest")(trylast=True)
def pytest_stageflow_targets() -> dict[str, type[Target]]:
    return {"promptfoo": PromptfooTarget}
