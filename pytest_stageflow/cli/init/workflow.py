"""A GitHub workflow that replays on pull requests, and asks the models again each night."""

import json
import re
import shlex
import sys
from importlib import metadata
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from pytest_stageflow.cli.init.installing import node_command, python_commands
from pytest_stageflow.cli.init.templates import filled, inline
from pytest_stageflow.core.errors import SuiteError, relative

_SUMMARY = '--eval-markdown="$GITHUB_STEP_SUMMARY"'
_BASE = '--eval-baseline="git:origin/$GITHUB_BASE_REF"'
# Not strict: a gap fails the run anyway, and "Regression accepted" must be able to merge.
_REPLAY = f"--eval-cache=only {_BASE} {_SUMMARY}"
_LIVE = f"--eval-cache=off --eval-strict --eval-max-cost=5 {_SUMMARY} --eval-html=report.html"


class Workflow(NamedTuple):
    """The file to write, and whether it says where this plugin comes from."""

    path: Path
    text: str
    has_source: bool


def github(folder: Path, source: str | None) -> Workflow:
    """The workflow for the suites in `folder`, for a project in the current folder."""
    project = Path.cwd()
    root = next((each for each in (project, *project.parents) if (each / ".git").exists()), project)
    if not folder.is_relative_to(project):
        raise SuiteError(f"{folder} is outside this folder", "run init in your project's folder")
    if source is None:
        source = source_of(_installed_from(), project)
    elif "/" not in source:
        raise SuiteError("this plugin is not on PyPI", "give --source a git URL or a path")
    suites = relative(folder, project)
    pytest = "pytest " + shlex.quote(f"./{suites}" if suites.startswith("-") else suites)
    values = {
        "source": source,
        "project": relative(project, root),
        "replay": f"{pytest} {_REPLAY}",
        "live": f"{pytest} {_LIVE}",
        "report": relative(project / "report.html", root),
    }
    for value in values.values():
        if re.search(r"\$\{\{|\n", value):
            raise SuiteError(f"a workflow cannot hold {value!r}", "use a plainer name")
    written = {key: inline(value) for key, value in values.items()}
    text = filled("github.yaml", install=_install_steps(project), **written)
    return Workflow(root / ".github/workflows/evals.yml", text, bool(source))


def _installed_from() -> str:
    try:
        return metadata.distribution("pytest-stageflow").read_text("direct_url.json") or "{}"
    except metadata.PackageNotFoundError:
        return "{}"


def source_of(direct_url: str, project: Path) -> str:
    """What pip on a runner can install, given pip's record of this copy. Empty if nothing."""
    record = json.loads(direct_url)
    address = urlsplit(record.get("url", ""))
    if address.scheme == "file":
        path = Path(unquote(address.path))
        return f"./{relative(path, project)}" if path.is_relative_to(project) else ""
    if not address.scheme:
        return ""
    if address.scheme != "ssh":
        # A user, a password or a query may be a credential, and the workflow is committed.
        address = address._replace(netloc=address.netloc.rpartition("@")[2], query="")
    source: str = address.geturl()
    if repository := record.get("vcs_info"):
        source = f"{repository['vcs']}+{source}@{repository['commit_id']}"
    if record.get("subdirectory"):
        source += f"#subdirectory={record['subdirectory']}"
    return source


def _install_steps(project: Path) -> str:
    """The steps that both jobs have between the checkout and pytest, as lines of their list."""
    lines = [
        "- uses: actions/setup-python@v6",
        '  with: {{python-version: "{}.{}"}}'.format(*sys.version_info),
        *(f"- run: {inline(command)}" for command in python_commands(project)),
    ]
    if command := node_command(project):
        lines += ["- uses: actions/setup-node@v6", '  with: {node-version: "lts/*"}']
        lines.append(f"- run: {command}")
    return "\n      ".join(lines)
