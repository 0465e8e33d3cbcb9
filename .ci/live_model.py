"""Runs a few example trials on the real local model, with no cache and no recording."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

with tempfile.TemporaryDirectory() as folder:
    file = Path(folder, "results.json")
    suite_file = "examples/evals/ticket-triage.eval.yaml"
    flags = ["--eval-cache=off", "--eval-repeats=1", f"--eval-json={file}"]
    subprocess.run([sys.executable, "-m", "pytest", suite_file, *flags], check=False)
    (suite,) = json.loads(file.read_text())["suites"]

if suite["errors"] or suite["calls"]["replayed"] or not suite["passed"]:
    sys.exit("the local model did not answer every trial itself")
