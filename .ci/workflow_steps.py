"""Makes each kind of project with its own tool, and plays a pull request's job on a clone of it.

Each app imports one pinned package. A job starts from an empty environment, as after
`actions/setup-python`, so its suite passes only if the steps installed that package.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

CHECKOUT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(CHECKOUT / "tests/support"))
from loopback import OPENAI_KEY, Server  # noqa: E402

MODEL = Server()  # it echoes what it is asked
# What leads the installers to their registries. No key of a model's provider is among these.
INHERITED = ("HOME", "PIP_", "UV_", "NPM_CONFIG_", "SSL_CERT_", "NODE_EXTRA_", "REQUESTS_CA_")
PIN = "humanize==4.9.0"
APP = """\
import humanize

def answer(input):
    return "hello" if humanize.__version__ == "4.9.0" else "another version"
"""
NODE_APP = """\
const body = JSON.stringify({
  model: "gpt-4o-mini", messages: [{role: "user", content: `hello in ${require("ms")(1000)}`}]});
const headers = {"content-type": "application/json"};
fetch(`${process.env.OPENAI_BASE_URL}/chat/completions`, {method: "POST", headers, body})
  .then((response) => response.json())
  .then((reply) => console.log(reply.choices[0].message.content));
"""
PYTHON = "{}.{}".format(*sys.version_info)
UV_INIT = f"uv init -q --name shop --vcs none --python {PYTHON}"
# For each: the commands that make it, the app's file, and the arguments of `init`.
PROJECTS = {
    "uv-init": (f"{UV_INIT} && uv add -q --frozen {PIN}", "main.py", "--app main.py:answer"),
    "uv-lock": (
        f"{UV_INIT} --package && uv add -q --no-sync {PIN}",
        "src/shop/bot.py",
        "--app shop.bot:answer",
    ),
    "hashes": (
        f"echo {PIN} | uv pip compile -q --generate-hashes - -o requirements.txt",
        "bot.py",
        "--app bot.py:answer",
    ),
    "poetry": (
        f"uvx -q poetry init -n --name shop --python '~{PYTHON}' --dependency {PIN}"
        " && uvx -q poetry lock",
        "bot.py",
        "--app bot.py:answer",
    ),
    "node": (
        "npm init -y && npm install ms@2.1.3",
        "bot.js",
        "--command 'node bot.js'",
    ),
}


def shell(line: str, folder: Path, programs: Path, **more: str) -> None:
    names = [name for name in os.environ if name.upper().startswith(INHERITED)]
    names += [name for name in os.environ if name.upper().endswith("_PROXY")]
    environment = {name: os.environ[name] for name in names} | more
    environment |= {"PATH": f"{programs}:{os.environ['PATH']}", "UV_PYTHON_DOWNLOADS": "never"}
    environment |= {f"npm_config_{name}": "false" for name in ("audit", "fund", "update_notifier")}
    environment["OPENAI_BASE_URL"] = f"{MODEL.url}/v1"
    ended = subprocess.run(
        ["bash", "-e", "-c", line], cwd=folder, env=environment, capture_output=True, text=True
    )
    if ended.returncode != 0:
        sys.exit(f"{folder}: {line}\n{ended.stdout}{ended.stderr}")


def make_project(kind: str, folder: Path, tools: Path, source: Path) -> None:
    commands, app, arguments = PROJECTS[kind]
    folder.mkdir()
    shell(commands, folder, tools)
    (folder / app).write_text(NODE_APP if kind == "node" else APP)
    (folder / "data").mkdir()  # a second folder beside evals/, which setuptools would stop at
    (folder / "data/notes.txt").touch()
    init = f"{Path(sys.executable).with_name('stageflow-eval')} init {arguments}"
    shell(f"{init} --ci github --source {source}", folder, tools)
    if kind == "node":  # a program runs on a replay only with a recording
        (folder / ".gitignore").write_text("node_modules\n")
        record = f"{sys.executable} -m pytest evals --eval-record"
        shell(record, folder, tools, OPENAI_API_KEY=OPENAI_KEY)
    else:  # it calls no model, so there is nothing to capture
        suite = folder / "evals/app.eval.yaml"
        suite.write_text(suite.read_text().replace("capture: true", ""))
    commit = "git -c user.name=CI -c user.email=ci@example.invalid commit -qm Start"
    shell(f"git init -q -b main && git add . && {commit}", folder, tools)


def play_pull_request(origin: Path, runner: Path, tools: Path) -> None:
    runner.mkdir()
    shell(
        f"git clone -q {origin} clone && uv venv -q --seed -p {sys.executable} venv", runner, tools
    )
    workflow = yaml.safe_load((runner / "clone/.github/workflows/evals.yml").read_text())
    summary = runner / "summary.md"
    variables = workflow["env"] | {"RUNNER_TEMP": str(runner), "GITHUB_BASE_REF": "main"}
    variables["GITHUB_STEP_SUMMARY"] = str(summary)
    for step in workflow["jobs"]["replay"]["steps"]:
        if "run" in step:
            shell(step["run"], runner / "clone", runner / "venv/bin", **variables)
    if "Passed" not in summary.read_text():
        sys.exit(summary.read_text())


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        tools = work / "tools/bin"
        shell(f"{sys.executable} -m venv tools && tools/bin/pip install -q uv", work, tools)
        shell(f"uv build -q --wheel --out-dir . {CHECKOUT}", work, tools)
        for kind in sys.argv[1:] or PROJECTS:
            started = time.monotonic()
            make_project(kind, work / kind, tools, next(work.glob("*.whl")))
            play_pull_request(work / kind, work / f"{kind}-runner", tools)
            print(f"{kind}: passed in {time.monotonic() - started:.0f} s", flush=True)


if __name__ == "__main__":
    main()
