"""The one file: the data, the styles and the scripts, under a policy that allows nothing else."""

import base64
import hashlib
import html
from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import Any

from pytest_stageflow.core.data import compact_json, count
from pytest_stageflow.reports.html.changes import changes_view
from pytest_stageflow.reports.html.comparisons import comparison_view
from pytest_stageflow.reports.html.labelling import queue_views
from pytest_stageflow.reports.html.rules import rules_view
from pytest_stageflow.reports.html.suites import case_rows, suite_card
from pytest_stageflow.reports.html.trend import trend_view
from pytest_stageflow.reports.html.trials import trial_views
from pytest_stageflow.reports.html.wording import moment, sentence, unquoted
from pytest_stageflow.reports.wording.faults import FaultText
from pytest_stageflow.reports.wording.groups import GroupText
from pytest_stageflow.reports.wording.overall import Remark, remarks_of, tally_text
from pytest_stageflow.reports.wording.report import Report
from pytest_stageflow.results.document import Results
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
    report = Report(results)
    trials, view = list(trial_views(report)), _report(report, earlier)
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
        title=html.escape(report.status.title),
        tally=html.escape(view["tally"]),
        styles=styles,
        report=_block("report", view),
        scripts=scripts,
        trials="\n".join(blocks),
    )


def _report(report: Report, earlier: Sequence[KeptRun]) -> dict[str, Any]:
    results = report.results
    numbers = {trial.key: n for n, trial in enumerate([*results.trials, *results.extra_trials])}
    suites = [
        {
            **suite_card(section),
            "faults": [_fault(fault) for fault in section.faults],
            "changes": changes_view(section.suite),
            "cases": list(case_rows(section, numbers)),
            "groups": [_group(group, numbers) for group in section.groups],
            "rules": rules_view(section, numbers),
            "trend": trend_view(section.suite, results, earlier),
        }
        for section in report.sections.values()
    ]
    facts = [moment(results.started), sentence(report.cost), report.replayed]
    if results.flags:
        facts.append(" ".join(results.flags))
    if results.extra_trials:
        facts.append(count(len(results.extra_trials), "extra trial"))
    return {
        "status": report.status._asdict(),
        "tally": tally_text(results),
        "facts": [*facts, f"Run {results.run_id}"],
        "remarks": [_remark(remark) for remark in remarks_of(report)],
        "suites": suites,
        "comparisons": list(filter(None, map(comparison_view, report.by_file()))),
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
        "command": fault.command,
    }


def _group(group: GroupText, numbers: Mapping[Any, int]) -> dict[str, Any]:
    return {
        "title": group.title,
        "notes": [text for text in (sentence(group.traits), f"Example {group.example}") if text],
        "command": group.command,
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
