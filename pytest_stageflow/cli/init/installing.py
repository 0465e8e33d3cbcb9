"""The workflow's steps that install this plugin, and what the user's app needs."""

import re
from pathlib import Path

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


def node_command(project: Path) -> str | None:
    if not (project / "package.json").is_file():
        return None
    return next(line for name, line in _NODE_INSTALLS.items() if (project / name).is_file())
