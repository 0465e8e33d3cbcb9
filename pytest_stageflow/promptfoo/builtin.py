"""`kind: promptfoo`, registered through the hook that users have too."""

import pluggy

from pytest_stageflow.core.lazy_types import LazyTypes


@pluggy.HookimplMarker("pytest")(trylast=True)
def pytest_stageflow_targets() -> LazyTypes:
    return LazyTypes(promptfoo="promptfoo.runtime.target:PromptfooTarget")
