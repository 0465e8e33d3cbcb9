"""Time the HTML report of a large run: writing it, and opening it in the system's Chromium.

The exit status is 0 if the median of every page is under 2 s, and else 1.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright

from pytest_stageflow.reports.files import keep_recent, report_text
from pytest_stageflow.store.runs import read_results

TARGET_SECONDS = 2
REPEATS = 5
KEPT_RUNS = 20
FLAGS = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
# An address, and something that shows only once that page is drawn.
PAGES = {
    "the overview": ("", ".card"),
    "the grid": ("trials", ".grid .cell"),
    "a trial": ("trial?suite=large&case=c0&repeat=1", ".steps"),
    "a search of every trial": ("trials?search=sorry", ".grid .cell"),
}
SUITE = f"""
target: {{kind: prompt, model: scripted/script.json, prompt: "{{{{ input }}}}"}}
dataset: cases.jsonl
defaults: {{repeats: {REPEATS}, min_pass_rate: 0.5}}
graders:
  - {{type: contains, value: refund}}
  - {{type: regex, pattern: '\\d+ days'}}
  - {{type: contains, value: Sorry, negate: true}}
"""


def run_suite(folder: Path, trials: int, characters: int) -> Path:
    """A scripted model gives every reply, and one case in ten misses."""
    filler = ("The order is on its way to the depot. " * characters)[:characters]
    script = [{"when": {"user": "0$"}, "say": f"Sorry. {filler}"}]
    script.append({"say": f"A refund takes 5 days. {filler}"})
    rows = ({"id": f"c{n}", "input": f"Where is order {n}"} for n in range(trials // REPEATS))
    (folder / "script.json").write_text(json.dumps(script))
    (folder / "cases.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (folder / "large.eval.yaml").write_text(SUITE)
    (folder / "pytest.ini").write_text("[pytest]\n")
    command = [sys.executable, "-m", "pytest", "-q", "--tb=no", "--eval-json=results.json"]
    environment = {"PATH": os.environ["PATH"], "HOME": str(folder)}
    subprocess.run(command, cwd=folder, env=environment, check=True, stdout=subprocess.DEVNULL)
    return folder / "results.json"


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def write_report(results_file: Path, rounds: int) -> Path:
    results, folder = read_results(results_file), results_file.parent
    for number in range(KEPT_RUNS):
        earlier = {"started": f"2020-01-{number + 1:02}T00:00:00.000+00:00"}
        list(keep_recent(folder, results.model_copy(update=earlier)))
    render, page = partial(report_text, "html", results, folder), folder / "report.html"
    page.write_text(render(), encoding="utf-8")
    print(f"{len(results.trials):,} trials, {page.stat().st_size / 1e6:.1f} MB")
    median = statistics.median(seconds_of(render) for _ in range(rounds))
    print(f"making it, with {KEPT_RUNS} kept runs of that size: {median:.2f} s")
    return page


def seconds_to_open(browser: Browser, url: str, drawn: str) -> float:
    page = browser.new_page()
    start = time.perf_counter()
    page.goto(url, wait_until="commit")
    page.wait_for_selector(drawn)
    page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
    seconds = time.perf_counter() - start
    page.close()
    return seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=10_000)
    parser.add_argument("--characters", type=int, default=1000, help="in each reply")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if (program := shutil.which("chromium")) is None:
        parser.error("there is no chromium on PATH")
    slowest = 0.0
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        results_file = run_suite(Path(folder), options.trials, options.characters)
        url = write_report(results_file, options.rounds).as_uri()
        browser = playwright.chromium.launch(executable_path=program, args=FLAGS)
        for name, (place, drawn) in PAGES.items():
            times = [
                seconds_to_open(browser, f"{url}#{place}", drawn) for _ in range(options.rounds)
            ]
            print(f"opening {name}: {statistics.median(times):.2f} s (slowest {max(times):.2f} s)")
            slowest = max(slowest, statistics.median(times))
    return int(slowest >= TARGET_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
