"""A user's project in a temporary folder, and pytest runs in it."""

import contextlib
import io
import json
import sys
import textwrap
import threading
from collections import namedtuple
from importlib.metadata import version
from pathlib import Path

import pytest
import yaml
from loopback import ANTHROPIC as ANTHROPIC
from loopback import ANTHROPIC_KEY as ANTHROPIC_KEY
from loopback import OPENAI as OPENAI
from loopback import OPENAI_KEY as OPENAI_KEY
from packaging.version import Version

from pytest_stageflow.cli import main
from pytest_stageflow.workspace.sandbox import find_sandbox

REPOSITORY = Path(__file__).parents[2]

needs_sandbox = pytest.mark.skipif(not find_sandbox(), reason="bubblewrap does not run here")


def skip_on_old_litellm(reason):
    """For what the lowest supported litellm lacks. CI's other jobs run these tests."""
    if Version(version("litellm")) < Version("1.108"):
        pytest.skip(f"older litellm {reason}")


_LIBRARIES = set()  # names of modules that are installed, so that each is looked at only once


def forget_modules_under(folder):
    """Forget a project's modules, but keep libraries: litellm takes seconds to import again."""
    for name in sys.modules.copy().keys() - _LIBRARIES:
        file = str(getattr(sys.modules.get(name), "__dict__", {}).get("__file__"))
        if file.startswith(str(folder)):
            del sys.modules[name]
        elif "site-packages" in file:
            _LIBRARIES.add(name)


def cases(count, **more):
    return [{"id": f"c{number}", "input": f"question {number}", **more} for number in range(count)]


Printed = namedtuple("Printed", "status text words")


class Trials:
    """Short ways into `self.trials`, which are as a results file has them."""

    @property
    def trial(self):
        (trial,) = self.trials
        return trial

    @property
    def output(self):
        return self.trial["output"]

    @property
    def tool_results(self):
        return [call["result_summary"] for call in self.output["tool_calls"]]

    @property
    def policy_outcomes(self):
        return [call["policy_outcome"] for call in self.output["tool_calls"]]

    @property
    def grade(self):
        (grade,) = self.trial["grades"]
        return grade


class Run(Trials):
    """What a pytest run printed and stored."""

    def __init__(self, result, results_file):
        self.result = result
        self.status = result.ret
        self.text = "\n".join([*result.outlines, *result.errlines])
        self.words = " ".join(self.text.split())
        self.results = json.loads(results_file.read_text()) if results_file.exists() else None

    @property
    def outcomes(self):
        counts = self.result.parseoutcomes()
        others = ("warning", "unchecked")
        return {name: count for name, count in counts.items() if not name.startswith(others)}

    @property
    def suite(self):
        (suite,) = self.results["suites"]
        return suite

    @property
    def totals(self):
        """The suite's summary, less what the clock decides."""
        return {key: value for key, value in self.suite.items() if key != "mean_latency_ms"}

    @property
    def trials(self):
        return self.results["trials"]


class Folder:
    """A user's files in `self.path`. Subclasses say how to `run` them."""

    def write(self, name, content):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, bytes):
            path.write_bytes(content)
        elif isinstance(content, str):
            path.write_text(textwrap.dedent(content).removeprefix("\n"), encoding="utf-8")
        else:
            path.write_text(yaml.safe_dump(content, sort_keys=False), encoding="utf-8")
        return path

    def suite(self, name="demo", *, defaults=None, **keys):
        """One case and one repeat that pass on the echoing server, but for what `keys` change."""
        suite = {
            "target": {"kind": "prompt", "model": OPENAI, "prompt": "{{ input }}"},
            "dataset": cases(1),
            "graders": [{"type": "contains", "value": "question"}],
            "defaults": {"repeats": 1, "judge": OPENAI, **(defaults or {})},
        }
        return self.write(f"{name}.eval.yaml", suite | keys)

    def grade(self, grader, output, **case):
        """The grade that one grader gives one stored output."""
        dataset = [{"id": "c", "output": output, **case}]
        self.suite(target={"kind": "recorded"}, dataset=dataset, graders=[grader])
        return self.run().grade

    def play(self, *calls, builtin=("Read", "Write", "Edit", "Bash"), target=None, **keys):
        """A suite whose scripted agent makes these calls, as (tool, arguments), and then stops."""
        made = [{"tool": tool, "args": args} for tool, args in calls]
        self.write("script.yaml", [{"call": made}, {"when": {"result": ""}, "say": "question"}])
        agent = {"kind": "agent", "model": "scripted/script.yaml", "tools": {"builtin": [*builtin]}}
        keys = {"conversation": {"tools": "workspace"}, **keys}
        return self.suite(target=agent | (target or {}), **keys)


class Project(Folder):
    """Files that are run by pytest."""

    def __init__(self, pytester):
        self.pytester = pytester
        self.path = pytester.path
        self.write("pytest.ini", "[pytest]\n")

    def run(self, *arguments, subprocess=False):
        file = self.path / "results.json"
        file.unlink(missing_ok=True)
        arguments = (*arguments, f"--eval-json={file}")
        if subprocess:
            return Run(self.pytester.runpytest_subprocess(*arguments, timeout=120), file)
        return Run(self.pytester.runpytest_inprocess(*arguments), file)

    def command(self, *arguments):
        """Run `stageflow-eval`."""
        printed = io.StringIO()
        with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(printed):
            try:
                status = main([*map(str, arguments)])
            except SystemExit as stop:
                status = stop.code
        forget_modules_under(self.path)
        return Printed(status, printed.getvalue(), " ".join(printed.getvalue().split()))


def desk(project, *, count=8, defaults=None, **keys):
    """A suite whose prompt is in a file, with 3 repeats. See `fails`."""
    project.write("desk.md", "Be helpful.")
    target = {"kind": "prompt", "model": OPENAI, "system": {"file": "desk.md"}}
    keys = {"target": target | {"prompt": "{{ input }}"}, "dataset": cases(count), **keys}
    return project.suite(defaults={"repeats": 3, **(defaults or {})}, **keys)


def fails(server, *numbers, times=None):
    """From now on these cases fail, always or only the first few times."""
    left = {f"question {number}": times or 10**6 for number in numbers}
    lock = threading.Lock()

    def answer(call):
        with lock:
            left[call.last] = left.get(call.last, 0) - 1
            return "no idea" if left[call.last] >= 0 else call.last

    server.calls.clear()
    server.answer = answer
