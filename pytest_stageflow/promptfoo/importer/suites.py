"""A configuration into suites: one for each set of tests that run against the same variants."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pytest_stageflow.core import limits
from pytest_stageflow.core.data import plain, unused_name
from pytest_stageflow.core.errors import SuiteError
from pytest_stageflow.core.wording import count
from pytest_stageflow.importers.drafts import (
    Draft,
    Keys,
    as_yaml,
    named_apart,
    stand_in,
    without_empty,
)
from pytest_stageflow.promptfoo.importer.assertions import Converter
from pytest_stageflow.promptfoo.importer.config import Config
from pytest_stageflow.promptfoo.importer.datasets import Row, column_grader, dataset_of, slug
from pytest_stageflow.promptfoo.importer.judges import Judges
from pytest_stageflow.promptfoo.importer.prompts import read_prompts
from pytest_stageflow.promptfoo.importer.providers import Variant
from pytest_stageflow.promptfoo.importer.tests import Test, read_tests
from pytest_stageflow.promptfoo.importer.variants import as_keys, runs_of
from pytest_stageflow.readers.files import collecting_warnings

_INLINE_CHARACTERS = 3000  # a longer dataset gets a file of its own
_JUDGED = ("rubric", "grounded")
_RUN_OPTIONS = {"repeat": "repeats", "maxConcurrency": "concurrency", "timeoutMs": "timeout_ms"}
_LOST_KEYS = {
    "extensions": "extension hooks are not run; use fixtures or hooks in conftest.py",
    "redteam": "red teaming has no counterpart",
}
_LEFT_OUT = {
    "derivedMetrics": "derived metrics are left out",
    "env": "env is left out, so export its variables",
    "tracing": "tracing is left out",
}


def import_config(path: Path, output: Path | None, judge: str, embedder: str) -> list[Draft]:
    """The suites for a configuration. The first carries all losses and notes."""
    with collecting_warnings([]) as warnings:
        config = Config.read(path, output)
        for key in _LEFT_OUT.keys() & config.keys.keys():
            config.note(_LEFT_OUT[key], config.place_of(key))
        _note_command_line(config)
        lost = [key for key in _LOST_KEYS if config.keys.get(key)]
        losses = [config.lose(SuiteError(_LOST_KEYS[key]), config.place_of(key)) for key in lost]
        prompts, tests = read_prompts(config), read_tests(config)
        _fill_stand_ins(tests, [prompt.template for prompt in prompts])
        drafts: list[Draft] = []
        for variants, members in runs_of(config, prompts, tests):
            name = unused_name(_name(config.path), [_stem(draft) for draft in drafts])
            builder = _Builder(config, Judges(config, judge, embedder), variants, members)
            drafts.append(builder.draft(name, [stand_in(loss) for loss in losses]))
    drafts[0].losses = _distinct(config.losses)
    drafts[0].notes = _distinct([*warnings, *config.notes])
    return drafts


def _note_command_line(config: Config) -> None:
    """These options can choose other tests, providers or judges than the rest of the file has."""
    options = config.keys.get("commandLineOptions")
    for key in options if isinstance(options, dict) else ():
        if key not in _RUN_OPTIONS:
            fix = "import with --judge" if key == "grader" else ""
            config.note(f"the option {key} is left out", config.place_of("commandLineOptions"), fix)


def _name(path: Path) -> str:
    if path.name.endswith(".eval.yaml"):
        return f"{slug(path.name.removesuffix('.eval.yaml'))}-imported"
    return slug(re.sub(r"^promptfooconfig", "", path.stem)).replace(".", "-") or "promptfoo"


def _stem(draft: Draft) -> str:
    return draft.path.name.removesuffix(".eval.yaml")


def _distinct(errors: list[SuiteError]) -> list[SuiteError]:
    def place(error: SuiteError) -> tuple[str, int]:
        return (str(error.where.path), error.where.line or 0) if error.where else ("", 0)

    return sorted({str(error): error for error in errors}.values(), key=place)


def _fill_stand_ins(tests: list[Test], templates: list[Any]) -> None:
    """Give a test that stands for lost ones the variables that they would have had."""
    for test in tests:
        if test.is_stand_in:
            text = json.dumps([templates, [keys for _, keys in test.default_assertions]])
            names = re.findall(r"\{\{\s*(\w+)\s*(?:\}\}|\|)", text)
            test.vars = dict.fromkeys(names, "not imported") | test.vars


def _all(graders: list[Keys]) -> Iterator[Keys]:
    for grader in graders:
        yield grader
        yield from _all(grader.get("graders", []))


def _has_scores(grader: Keys) -> bool:
    """Whether it may pass with a score below 1, or fail with a score of 1."""
    is_rated = grader["type"] in ("similarity", "grounded") or "scale" in grader
    return is_rated or "promptfoo" in grader or grader["type"] == "group"


class _Builder:
    """Makes one suite. It lasts for one call of `draft`."""

    def __init__(
        self, config: Config, judges: Judges, variants: list[Variant], tests: list[Test]
    ) -> None:
        self._config = config
        self._judges = judges
        self._variants = variants
        self._converters = [Converter(config, test, variants, judges) for test in tests]
        self._rows = [
            Row(
                each.test,
                each.graders(each.test.default_assertions),
                each.graders(each.test.assertions),
            )
            for each in self._converters
        ]

    def draft(self, name: str, lost: list[Keys]) -> Draft:
        config, rows = self._config, self._rows
        defaults = self._defaults()
        defaults["pass_threshold"] = self._apply_thresholds()
        judged = [g for row in rows for g in _all(row.defaults + row.own) if g["type"] in _JUDGED]
        if judged:
            defaults["judge"] = self._share_judge(judged)
        for row in rows:
            row.own += [stand_in(loss) for loss in row.test.losses]
        shared = self._share_graders(lost)
        # A judge is shown `expected`, which it was not in the original.
        if not judged and (of_column := column_grader(config, rows)):
            shared.append(of_column)
        shared = named_apart(shared)
        taken: set[str] = set()
        for grader in shared:  # as they will be named at collection
            taken.add(grader.get("id") or unused_name(grader["type"], taken))
        for row in rows:
            row.own = named_apart(row.own, taken)
        keys = {"description": plain(config.keys.get("description")), **as_keys(self._variants)}
        if "variants" in keys:
            defaults["gate_variants"] = True
        keys |= {"defaults": defaults, "graders": shared, "dataset": dataset_of(config, rows)}
        if not isinstance(keys["description"], str):
            del keys["description"]
        draft = Draft(config.output / f"{name}.eval.yaml", without_empty(keys))
        draft.counts = f"{count(len(rows), 'case')}, {count(len(self._variants), 'variant')}"
        self._place_dataset(draft, name)
        return draft

    def _defaults(self) -> Keys:
        given: Keys = {}
        for key in ("evaluateOptions", "commandLineOptions"):
            if isinstance(options := self._config.keys.get(key), dict):
                given |= options
        defaults: Keys = {"repeats": 1}
        # Users' providers were written for a process of their own, not for threads.
        if any(".py" in each.target.get("provider", "") for each in self._variants):
            defaults["concurrency"] = 1
        for theirs, ours in _RUN_OPTIONS.items():
            if isinstance(given.get(theirs), int) and given[theirs] > 0:
                defaults[ours] = given[theirs]
        defaults["repeats"] = min(defaults["repeats"], limits.REPEATS)
        return defaults

    def _apply_thresholds(self) -> float:
        """Make each row's graders decide as its test did, and return the suite's threshold."""
        rows = self._rows
        thresholds = {row.test.settings.get("threshold") for row in rows}
        # Code may score above 1, which only a group counts in full.
        has_code = any("promptfoo" in g for row in rows for g in _all(row.defaults + row.own))
        if len(thresholds) == 1 and not has_code and 0 < (common := thresholds.pop() or 0) <= 1:
            return common
        for row, converter in zip(rows, self._converters, strict=True):
            threshold = row.test.settings.get("threshold")
            if threshold is not None and (row.defaults or row.own):
                try:
                    group = converter.group(row.defaults + row.own, threshold)
                except SuiteError as loss:
                    group = stand_in(self._config.lose(loss, row.test.where))
                row.defaults, row.own = ([], [group]) if row.own else ([group], [])
            for grader in (*row.defaults, *row.own):
                grader.pop("weight", None)
                if _has_scores(grader):
                    grader["must_pass"] = True
        return 1

    def _share_judge(self, judged: list[Keys]) -> Any:
        """Take the most usual judge from the graders, for the suite's defaults."""
        for grader in judged:
            grader.setdefault("judge", self._judges.judge)
        usual = json.loads(Counter(json.dumps(g["judge"]) for g in judged).most_common(1)[0][0])
        for grader in judged:
            if grader["judge"] == usual:
                del grader["judge"]
        return usual

    def _share_graders(self, lost: list[Keys]) -> list[Keys]:
        """Take from the rows the default graders that came out alike for all of them."""
        rows, shared = self._rows, list(lost)
        for grader in list(rows[0].defaults):
            if all(grader in row.defaults for row in rows):
                shared.append(grader)
                for row in rows:
                    row.defaults.remove(grader)
        for row in rows:
            row.defaults, row.own = [], row.defaults + row.own
        unchecked = [] if shared else [row for row in rows if not row.own]
        if len(unchecked) == len(rows):
            loss = SuiteError("no test has an assertion", "add graders")
            return [stand_in(self._config.lose(loss, rows[0].test.where))]
        for row in unchecked:
            row.skip = "it has no assertion"
            self._config.note("this test checks nothing, so it is skipped", row.test.where)
        return shared

    def _place_dataset(self, draft: Draft, name: str) -> None:
        dataset = draft.keys["dataset"]
        cases = [entry for entry in dataset if isinstance(entry, dict) and "id" in entry]
        if len(as_yaml(cases)) > _INLINE_CHARACTERS:
            file = draft.path.with_name(f"{name}.cases.yaml")
            draft.datasets[file] = cases
            sources = [entry for entry in dataset if isinstance(entry, str) or "id" not in entry]
            dataset = [file.name, *sources]
        is_one_path = len(dataset) == 1 and isinstance(dataset[0], str)
        draft.keys["dataset"] = dataset[0] if is_one_path else dataset
