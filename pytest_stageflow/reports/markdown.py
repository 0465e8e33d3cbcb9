"""The summary for a pull-request comment or a CI step.

Users' text is always set as code. Escapes would not do: GitHub finds mentions, links and issue
numbers in the text after it has undone them.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate

from pytest_stageflow.core.data import clip, count
from pytest_stageflow.reports.wording.calibration import correction_text
from pytest_stageflow.reports.wording.choices import choice_notes
from pytest_stageflow.reports.wording.commands import TO_ACCEPT
from pytest_stageflow.reports.wording.comparisons import comparison_text
from pytest_stageflow.reports.wording.gates import gate_line
from pytest_stageflow.reports.wording.overall import Remark, lacks_baseline, remarks_of, tally_text
from pytest_stageflow.reports.wording.report import Report, Section
from pytest_stageflow.reports.wording.rules import mutation_counts, rule_counts
from pytest_stageflow.reports.wording.tallies import cost_text, passes_text, why_missed
from pytest_stageflow.reports.wording.text import duration, one_line, percent, span, two_places
from pytest_stageflow.reports.wording.trial import role
from pytest_stageflow.results.choosing import Choice
from pytest_stageflow.results.document import Results
from pytest_stageflow.results.records import TrialResult, by_case
from pytest_stageflow.results.summaries import SuiteSummary
from pytest_stageflow.results.verdict.accounts import part_of
from pytest_stageflow.results.verdict.trial import fails_run

# GitHub takes 65,536 characters. We count bytes, which is stricter, and leave some room to spare.
_MOST_BYTES = 60_000
_MOST_GROUPS = 5
_MOST_ROWS = 40
_MOST_NOTES = 60
_LONGEST_COMMAND = 1000
_MARKS = {"bad": "❌", "warn": "⚠️", "good": "✅", "plain": "▫️"}
_PLACES = {"bad": 0, "warn": 1, "good": 2, "plain": 2}  # so that variants stay by their suite
_COLUMNS = ("Suite", "Verdict", "Passed", "Pass rate", "Score", "pass^k", "Cost", "Latency")


def markdown_report(results: Results) -> str:
    """The report as GitHub Markdown, cut to fit a comment with the worst news first."""
    report = Report(results)
    sections = sorted(report.sections.values(), key=lambda each: _PLACES[each.status.tone])
    remarks, commands = remarks_of(report), map(report.commands.for_cause, report.verdict.causes)
    top = [
        f"## {_MARKS[report.status.tone]} Evals: {report.status.title}",
        f"{tally_text(results)} {report.cost.capitalize()}, {report.replayed}.",
        *_fitted([_remark(each) for each in remarks if each.tone != "plain"], _MOST_BYTES // 3),
        _command("Next:", next(filter(None, commands), "")),
        _table(_COLUMNS, [_suite_row(section) for section in sections], "suite"),
    ]
    rest = [_choice(suite.id, suite.choice) for suite in results.suites if suite.choice]
    rest += map(_groups, sections)
    rest += [_remark(each) for each in remarks if each.tone == "plain"]
    rest += [_details(section) for section in sections if section.suite.ran]
    blocks = [*top, *_fitted(list(filter(None, rest)), _MOST_BYTES - sum(map(_size, top)))]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _command(lead: str, command: str) -> str:
    """One that would have to be cut is left out."""
    if not command or len(command) > _LONGEST_COMMAND:
        return ""
    return f"{lead} {_code(command, _LONGEST_COMMAND)}"


def _size(block: str) -> int:
    return len(f"{block}\n\n".encode())


def _fitted(blocks: Sequence[str], room: int) -> list[str]:
    """Whole blocks only, so that no fence or table is left open."""
    fitting = sum(total <= room for total in accumulate(map(_size, blocks)))
    left_out = len(blocks) - fitting
    if not left_out:
        return list(blocks)
    return [*blocks[:fitting], f"_{count(left_out, 'more section')} did not fit here._"]


def _ticks(text: str, fewest: int) -> str:
    """A run of backticks longer than any in the text, so that the text cannot close it."""
    longest = max(map(len, re.findall("`+", text)), default=0)
    return "`" * max(fewest, longest + 1)


def _line(text: str, limit: int) -> str:
    text = clip(one_line(text), limit).encode(errors="replace").decode()
    # GitHub's parser knows no code span with more than 80 backticks around it.
    return re.sub("`{20}(?=`)", r"\g<0> ", text)


def _code(text: str, limit: int = 80) -> str:
    text = _line(text, limit)
    ticks = _ticks(text, 1)
    if "`" in text:
        text = f" {text} "
    return f"{ticks}{text}{ticks}" if text else ""


def _fenced(lines: Sequence[str]) -> str:
    shown = [("  " if line.startswith(" ") else "") + _line(line, 400) for line in lines]
    if len(shown) > _MOST_NOTES:
        shown[_MOST_NOTES:] = [f"and {count(len(shown) - _MOST_NOTES, 'more line')}"]
    text = "\n".join(shown)
    ticks = _ticks(text, 3)
    return f"{ticks}text\n{text}\n{ticks}" if text else ""


def _table(columns: Sequence[str], rows: Sequence[Sequence[str]], noun: str) -> str:
    every = [columns, ["---"] * len(columns), *rows[:_MOST_ROWS]]
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in every]
    if len(rows) > _MOST_ROWS:
        lines.append(f"\nAnd {count(len(rows) - _MOST_ROWS, f'more {noun}')}.")
    return "\n".join(lines) if rows else ""


def _remark(remark: Remark) -> str:
    lead = f"{_MARKS[remark.tone]} **{remark.title}** {_code(remark.suite or '')}".rstrip()
    parts = [f"{lead}: {remark.text}" if remark.text else lead, _fenced(remark.notes)]
    parts.append(_command(TO_ACCEPT, remark.accept))
    return "\n\n".join(filter(None, parts))


def _groups(section: Section) -> str:
    groups = [group for group in section.groups if not group.is_one_error]
    items = []
    for group in groups[:_MOST_GROUPS]:
        lines = [
            _code(group.title, 240),
            _code(group.traits, 240),
            f"Example: {_code(group.example, 200)}",
            _command("Rerun:", group.command),
        ]
        items.append("- " + "\n  - ".join(filter(None, lines)))
    if (hidden := len(groups) - _MOST_GROUPS) > 0:
        items.append(f"- And {count(hidden, 'smaller group')}.")
    title = f"**What the misses share** {_code(section.name)}"
    return f"{title}\n\n" + "\n".join(items) if items else ""


def _choice(name: str, choice: Choice) -> str:
    return f"**Quality and cost** {_code(name)}\n\n{_fenced(choice_notes(choice))}"


def _suite_row(section: Section) -> list[str]:
    suite, name, status = section.suite, section.name, section.status
    k = str(len(suite.pass_all_k))
    verdict, passed = f"{_MARKS[status.tone]} {status.title}", f"{suite.passed}/{suite.ran}"
    has_all_k = k in suite.pass_all_k and not suite.adaptive
    if lacks_baseline(suite):
        verdict += " (no baseline)"
    if part := part_of(suite):
        passed += f" ({part})"
    return [
        _code(name),
        verdict,
        passed,
        f"{percent(suite.pass_rate)} ({span(suite.interval)})" if suite.interval else "-",
        two_places(suite.mean_score),
        f"{percent(suite.pass_all_k[k])} (k={k})" if has_all_k else "-",
        cost_text([suite]).removeprefix("cost ").replace("$", r"\$"),
        duration(suite.mean_latency_ms),
    ]


def _details(section: Section) -> str:
    suite, name, trials = section.suite, section.name, section.trials
    graders = [
        [_code(each.id), role(each), f"{each.passed}/{each.ran}", two_places(each.mean_score)]
        for each in suite.graders
    ]
    parts = [
        # The blank lines end the HTML, so that the name is read as Markdown.
        f"<details><summary>\n\n{_code(name)}\n\n</summary>",
        _fenced(list(_suite_notes(suite))),
        _table(("Grader", "Role", "Passed", "Score"), graders, "grader"),
        _table(("Tag", "Cases", "Passed", "Pass rate"), _tag_rows(suite), "tag"),
        _table(("Case that missed", "Passed", "Why"), _miss_rows(suite, trials), "case"),
        "</details>",
    ]
    return "\n\n".join(filter(None, parts))


def _suite_notes(suite: SuiteSummary) -> Iterator[str]:
    if suite.is_later_variant:
        yield f"{suite.variant} {comparison_text(suite.comparison)}"
    for gate in suite.gates:
        yield gate_line(gate, suite)
    if suite.rules:
        yield f"{count(len(suite.rules), 'rule')}: {rule_counts(suite.rules)}"
    if suite.rules and suite.mutates:
        yield f"mutation: {mutation_counts(suite)}"
    for grader in suite.graders:
        if text := correction_text(suite, grader):
            yield f"{grader.id}: {text}"


def _tag_rows(suite: SuiteSummary) -> list[list[str]]:
    return [
        [
            _code(tag.id),
            str(tag.cases),
            f"{tag.passed}/{tag.ran}",
            f"{percent(tag.pass_rate)} ({span(tag.interval)})" if tag.interval else "-",
        ]
        for tag in suite.tags
    ]


def _miss_rows(suite: SuiteSummary, trials: list[TrialResult]) -> list[list[str]]:
    """A row for each case that missed. Those that fail the run come first."""
    cases, missed = by_case(trials), [t for t in trials if t.outcome in ("failed", "error")]
    missed.sort(key=lambda trial: not fails_run(trial, suite))
    return [
        [_code(case), passes_text(cases[case]), _code(why_missed(own[0]), 160)]
        for case, own in by_case(missed).items()
    ]
