"""The one file: the data, the styles and the scripts, under a policy that allows nothing else."""

import base64
import hashlib
import html
import shlex
from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import Any

from pytest_stageflow.core.data import compact_json, count
from pytest_stageflow.reports.html.changes import changes_view
from pytest_stageflow.reports.html.comparisons import comparison_views
from pytest_stageflow.reports.html.labelling import queue_views
from pytest_stageflow.reports.html.rules import rules_view
from pytest_stageflow.reports.html.suites import case_rows, suite_card
from pytest_stageflow.reports.html.trend import trend_view
from pytest_stageflow.reports.html.trials import trial_views
from pytest_stageflow.reports.html.wording import moment, sentence, unquoted
from pytest_stageflow.reports.wording.faults import FaultText, fault_texts
from pytest_stageflow.reports.wording.groups import GroupText, group_texts
from pytest_stageflow.reports.wording.overall import Overall, Remark, overall, suite_names
from pytest_stageflow.reports.wording.tallies import cost_text, replayed_text
from pytest_stageflow.results.document import Results
from pytest_stageflow.results.records import by_suite
from pytest_stageflow.store.runs import KeptRun

# The scripts share one scope. Each folder uses those before it, and main.js starts the page.
_SCRIPT_FOLDERS = ("parts", "labels", "pages", "frame", ".")
# The trials come last, so that the first page is drawn before they are read, and in blocks, which
# are parsed only when one of their trials is asked for.
_TRIALS_IN_A_BLOCK = 100

_PAGE = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title} · Eval report</title>
<link rel="icon" href="data:,">
<style>{styles}</style>
</head>
<body>
<main><h1>{title}</h1><p>{tally}</p><noscript>The rest needs JavaScript.</noscript></main>
{report}
<script>{scripts}</script>
{trials}
</body>
</html>
"""


def html_report(results: Results, earlier: Sequence[KeptRun] = ()) -> str:
    """The whole page. `earlier` are the runs that its trend shows before this one."""
    verdict, trials = overall(results), trial_views(results)
    starts = range(0, len(trials), _TRIALS_IN_A_BLOCK)
    blocks = [_block(f"trials-{n}", trials[n : n + _TRIALS_IN_A_BLOCK]) for n in starts]
    styles = _assets(["styles"], ".css")
    scripts = f'"use strict";\n{{\n{_assets(_SCRIPT_FOLDERS, ".js")}}}'
    policy = (
        f"default-src 'none'; style-src {_digest(styles)}; script-src {_digest(scripts)}; "
        "img-src data:; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )
    return _PAGE.format(
        policy=policy,
        title=html.escape(verdict.status.title),
        tally=html.escape(verdict.tally),
        styles=styles,
        report=_block("report", _report(results, verdict, earlier)),
        scripts=scripts,
        trials="\n".join(blocks),
    )


def _report(results: Results, verdict: Overall, earlier: Sequence[KeptRun]) -> dict[str, Any]:
    names, every = suite_names(results), [*results.trials, *results.extra_trials]
    numbers = {trial.key: number for number, trial in enumerate(every)}
    trials, extras = by_suite(results.trials), by_suite(results.extra_trials)
    suites = [
        {
            "name": names[suite.key],
            "status": verdict.suites[names[suite.key]]._asdict(),
            "path": suite.path,
            **suite_card(suite),
            "faults": [_fault(fault) for fault in fault_texts(results, suite)],
            "changes": changes_view(suite),
            "cases": case_rows(suite, [*trials[suite.key], *extras[suite.key]], numbers),
            "groups": [
                _group(group, numbers) for group in group_texts(results, suite, trials[suite.key])
            ],
            "rules": rules_view(suite, trials[suite.key], extras[suite.key], numbers),
            "trend": trend_view(suite, results, earlier),
        }
        for suite in results.suites
    ]
    cost = sentence(cost_text(results.suites, results.uncounted_cost_usd))
    facts = [moment(results.started), cost, replayed_text(results.suites)]
    if results.flags:
        facts.append(" ".join(results.flags))
    if results.extra_trials:
        facts.append(count(len(results.extra_trials), "extra trial"))
    return {
        "status": verdict.status._asdict(),
        "tally": verdict.tally,
        "facts": [*facts, f"Run {results.run_id}"],
        "remarks": [_remark(remark) for remark in verdict.remarks],
        "suites": suites,
        "comparisons": comparison_views(results, names),
        "queues": queue_views(results, numbers),
        "blockSize": _TRIALS_IN_A_BLOCK,
    }


def _fault(fault: FaultText) -> dict[str, Any]:
    return {
        "title": fault.finding.title,
        "isKnown": fault.finding.is_known,
        "notes": [sentence(note) for note in fault.notes],
        "clean": fault.finding.clean.model_dump(),
        "broken": fault.finding.broken.model_dump(),
        "command": shlex.join(fault.command),
    }


def _group(group: GroupText, numbers: Mapping[Any, int]) -> dict[str, Any]:
    return {
        "title": group.title,
        "notes": [text for text in (sentence(group.traits), f"Example {group.example}") if text],
        "command": shlex.join(group.command),
        "trials": [numbers[trial.key] for trial in group.trials],
    }


def _remark(remark: Remark) -> dict[str, Any]:
    return remark._asdict() | {
        "text": sentence(remark.text),
        "notes": unquoted(remark.notes),  # "Was and now" and "Broken calls" follow, in full
        "isAboutWrongAnswers": remark.verdict == "weak_graders",
    }


def _block(name: str, data: Any) -> str:
    text = compact_json(data)
    # With no "<" in it, nothing in the data can end the element or open a comment.
    text = text.replace("<", "\\u003c").encode(errors="replace").decode()
    return f'<script type="application/json" id="{name}">{text}</script>'


def _assets(folders: Sequence[str], suffix: str) -> str:
    texts = []
    for folder in folders:
        every = sorted((files(__package__) / "assets" / folder).iterdir(), key=lambda f: f.name)
        texts += [each.read_text(encoding="utf-8") for each in every if each.name.endswith(suffix)]
    return "\n".join(texts)


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
