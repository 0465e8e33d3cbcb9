"""A GitHub workflow that replays on pull requests, and asks the models again each night."""

import json
import re
import shlex
import sys
from importlib import metadata
from pathlib import Path
from urllib.parse import unquote, urlsplit

from pytest_stageflow.cli.init.templates import filled, inline
from pytest_stageflow.core.errors import SuiteError, relative
from pytest_stageflow.readers.files import read_text

_REQUIREMENTS = ("requirements.txt", "requirements-dev.txt", "requirements-test.txt")
_SOURCE = '"${STAGEFLOW_SOURCE:?set it at the top of this workflow}"'
_LOCKED = '"$RUNNER_TEMP/locked.txt"'
_UV_EXPORT = "uv export --quiet --frozen --no-emit-package pytest-stageflow --output-file"
_POETRY_EXPORT = "uvx --with poetry-plugin-export poetry export --output"
_NAMES_PACKAGES = re.compile(r"(?m)^(\[tool\.setuptools\.)?(packages|py-modules|package-dir)\b")
_NODE_INSTALLS = {
    "package-lock.json": "npm ci",
    "pnpm-lock.yaml": "npx --yes pnpm install --frozen-lockfile",
    "yarn.lock": "npx --yes corepack yarn install --frozen-lockfile",
    "package.json": "npm install",
}


def python_commands(project: Path) -> list[str]:
    """One resolution has the app's packages and the plugin, so the plugin moves no pin.

    It is uv's, since pip refuses a source with no hash beside requirements that have hashes.
    """
    settings = project / "pyproject.toml"
    text = read_text(settings) if settings.is_file() else ""
    commands = ["python -m pip install uv"]
    wanted = [f"-r {name}" for name in _REQUIREMENTS if (project / name).is_file()]
    if (project / "uv.lock").is_file():
        commands.append(f"{_UV_EXPORT} {_LOCKED}")
        wanted = [f"-r {_LOCKED}"]  # with the project itself, if it is a package
    else:
        if (project / "poetry.lock").is_file():
            commands.append(f"{_POETRY_EXPORT} {_LOCKED}")
            wanted = [f"-r {_LOCKED}"]
        lists_the_apps_own = {"-r requirements.txt", f"-r {_LOCKED}"} & set(wanted)
        if _can_be_built(project, text):
            wanted.append("-e .")
        elif not lists_the_apps_own and re.search(r"(?m)^\[project\]", text):
            wanted.append("-r pyproject.toml")
    install = ['uv pip install --python "$(command -v python)"', _SOURCE, *wanted]
    return [*commands, " ".join(install)]


def _can_be_built(project: Path, settings: str) -> bool:
    """Left to find the packages by itself, setuptools stops at a second folder such as evals/."""
    if (project / "setup.py").is_file():
        return True
    if not re.search(r"(?m)^\[(project|tool\.poetry)\]", settings):
        return False
    if re.search(r"(?m)^package(-mode)? *= *false", settings):
        return False
    backend = re.search(r"(?m)^build-backend *= *.(\w+)", settings)
    if backend and backend[1] == "poetry":  # `poetry init` writes it for loose scripts too
        name = re.search(r"(?m)^name *= *.([\w.-]+)", settings)
        module = re.sub(r"[.-]", "_", name[1].lower()) if name else ""
        homes = (module, f"{module}.py", f"src/{module}")
        return bool(_NAMES_PACKAGES.search(settings)) or any((project / h).exists() for h in homes)
    if backend and backend[1] != "setuptools":
        return True
    return bool(_NAMES_PACKAGES.search(settings) or (backend and (project / "src").is_dir()))


_SUMMARY = '--eval-markdown="$GITHUB_STEP_SUMMARY"'
_BASE = '--eval-baseline="git:origin/$GITHUB_BASE_REF"'
# Not strict: a gap fails the run anyway, and "Regression accepted" must be able to merge.
_REPLAY = f"--eval-cache=only {_BASE} {_SUMMARY}"
_LIVE = f"--eval-cache=off --eval-strict --eval-max-cost=5 {_SUMMARY} --eval-html=report.html"


def github(folder: Path, source: str | None) -> tuple[Path, str, bool]:
    """The workflow's path and text, and whether it says where this plugin comes from."""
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
    return root / ".github/workflows/evals.yml", text, bool(source)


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
    if (project / "package.json").is_file():
        command = next(line for name, line in _NODE_INSTALLS.items() if (project / name).is_file())
        lines += ["- uses: actions/setup-node@v6", '  with: {node-version: "lts/*"}']
        lines.append(f"- run: {command}")
    return "\n      ".join(lines)
