"""Running JavaScript that needs Node.js, which QuickJS cannot stand in for."""

import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

from pytest_stageflow.core.data import clip
from pytest_stageflow.core.errors import TrialError
from pytest_stageflow.graders.javascript import ThrownError
from pytest_stageflow.workspace.processes import run_program, users_environment

_NODE_SCRIPT = Path(__file__).with_name("call.mjs")


async def call_in_node(call: dict[str, Any], folder: Path, seconds: float) -> Any:
    """Make the call that `call.mjs` describes, and return its result."""
    node = shutil.which("node")
    if node is None:
        raise TrialError("this JavaScript needs Node.js\n  fix: put node on the PATH")
    # The result goes through a file, since the user's code may print what it likes.
    with tempfile.TemporaryDirectory(prefix="stageflow-") as scratch:
        file = Path(scratch, "result.json")
        ended = await run_program(
            [node, str(_NODE_SCRIPT), str(file)],
            folder=folder,
            environment=users_environment(),
            seconds=seconds,
            stdin=json.dumps(call),
        )
        if ended.code is None:
            raise TrialError(f"no answer came in {seconds:g} s\n  fix: raise defaults.timeout_ms")
        if not file.exists():
            raise TrialError(f"the JavaScript gave no result: {clip(ended.stderr.strip(), 500)}")
        answer = json.loads(file.read_text(encoding="utf-8"))
    if "unloadable" in answer:
        raise TrialError(f"the JavaScript cannot be loaded: {answer['unloadable']}")
    if "thrown" in answer:
        raise ThrownError(answer["thrown"])
    return answer.get("result")
