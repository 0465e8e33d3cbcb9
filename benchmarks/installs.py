"""The other tools, at pinned versions, in the work folder."""

import shutil
import subprocess
import sys
from pathlib import Path

from measuring import BenchmarkError

PYTHON_PACKAGES = {"inspect-ai": "0.3.298", "pydantic-evals": "2.82.0", "openai": "3.76.1"}
PROMPTFOO_VERSION = "0.126.0"

_OLDEST_NODE = (22, 22)


def rivals_python(work: Path) -> str:
    """The interpreter of a venv that holds Inspect AI and pydantic-evals."""
    folder = work / "venv"
    python = str(folder / "bin" / "python")
    pins = [f"{name}=={version}" for name, version in PYTHON_PACKAGES.items()]
    create = [sys.executable, "-m", "venv", str(folder)]
    _install_once(folder, pins, [create, [python, "-m", "pip", "install", "--quiet", *pins]])
    return python


def promptfoo_command(work: Path) -> list[str]:
    node, folder, pin = find_node(), work / "promptfoo", f"promptfoo@{PROMPTFOO_VERSION}"
    quiet = ["--no-audit", "--no-fund", "--no-update-notifier", "--ignore-scripts"]
    _install_once(folder, [pin], [["npm", "install", "--prefix", str(folder), *quiet, pin]])
    return [node, str(folder / "node_modules" / ".bin" / "promptfoo")]


def find_node() -> str:
    need = "promptfoo needs Node {}.{} or newer, and npm, on PATH".format(*_OLDEST_NODE)
    if not (node := shutil.which("node")) or not shutil.which("npm"):
        raise BenchmarkError(need)
    version = node_version(node)
    if tuple(map(int, version.split(".")[:2])) < _OLDEST_NODE:
        raise BenchmarkError(f"{need}; {node} is {version}")
    return node


def node_version(node: str) -> str:
    return subprocess.check_output([node, "--version"], text=True).strip().removeprefix("v")


def _install_once(folder: Path, pins: list[str], commands: list[list[str]]) -> None:
    receipt, wanted = folder / "installed.txt", " ".join(pins)
    if receipt.is_file() and receipt.read_text() == wanted:
        return
    print(f"installing {wanted} in {folder}", file=sys.stderr)
    folder.mkdir(parents=True, exist_ok=True)
    for command in commands:
        if subprocess.run(command, stdout=sys.stderr).returncode != 0:
            raise BenchmarkError(f"this failed: {' '.join(command)}")
    receipt.write_text(wanted)
