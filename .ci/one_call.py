"""Runs a suite through litellm against the tests' loopback server, without the `test` extra."""

import os
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests" / "support"))
from loopback import ANTHROPIC, OPENAI, Server

SUITE = """
target: {kind: prompt, model: %s, prompt: "{{ input }}"}
dataset: [{input: question}]
defaults: {repeats: 1}
graders: [{type: contains, value: question}]
"""

print("litellm", version("litellm"), flush=True)
server = Server()
with tempfile.TemporaryDirectory() as folder:
    Path(folder, "pytest.ini").write_text("[pytest]\n")
    Path(folder, "openai.eval.yaml").write_text(SUITE % OPENAI)
    Path(folder, "anthropic.eval.yaml").write_text(SUITE % ANTHROPIC)
    environment = {
        "PATH": os.defpath,
        "HOME": folder,
        "OPENAI_API_BASE": f"{server.url}/v1",
        "OPENAI_API_KEY": "made-up",
        "ANTHROPIC_API_BASE": server.url,
        "ANTHROPIC_API_KEY": "made-up",
    }
    subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=folder, env=environment, check=True)
if len(server.calls) != 2:
    sys.exit(f"the server got {len(server.calls)} calls, not 2")
