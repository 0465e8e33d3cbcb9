"""A configuration into suites: one for each set of tests that run against the same variants."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from pytest_stageflow.core import limits
from pytest_stageflow.core.data import count, unused_name
from pytest_stageflow.core.errors import SuiteError
from pytest_stageflow.importers.drafts import (
    Draft,
    Keys,
    as_yaml,
    named_apart,
    stand_in,
    without_empty,
)
from pytest_stageflow.promptfoo.importer.assertions import Converter, group
from pytest_stageflow.promptfoo.importer.config import Config
from pytest_stageflow.promptfoo.importer.datasets import Row, column_grader, dataset_of, slug
from pytest_stageflow.promptfoo.importer.nunjucks import filled
from pytest_stageflow.promptfoo.importer.providers import (
    Prompt,
    Variant,
    erring_variant,
    is_chosen,
    make_variant,
    read_prompts,
    read_providers,
)
from pytest_stageflow.promptfoo.importer.tests import Test, read_tests
from pytest_stageflow.readers.files import collecting_warnings

Run = tuple[list[Variant], list[Test]]

# A test's options that are not settings for its provider.
_OWN_OPTIONS = """
    prefix suffix transform postprocess transformVars storeOutputAs provider providers rubricPrompt
    factuality disableVarExpansion disableConversationVar disableDefaultAsserts runSerially
""".split()  # noqa: SIM905


def _runs_of(config: Config, prompts: list[Prompt], tests: list[Test]) -> Iterator[Run]:
    """The tests in sets that can share a suite, each with its variants."""
    alike: dict[str, list[Test]] = {}
    for test in tests:
        choices = [test.settings.get(key) for key in ("provider", "providers", "prompts")]
        affixes = [test.options.get(key) for key in ("prefix", "suffix")]
        is_recorded = "providerOutput" in test.settings
        has_media = bool(config.media_in(test.vars))
        key = json.dumps([choices, affixes, _settings(test), is_recorded, has_media])
        alike.setdefault(key, []).append(test)
    for members in alike.values():
        # Graders are shared by a suite's variants, and so are the transforms in them.
        by_transforms: dict[str, list[Variant]] = {}
        variants = _variants(config, prompts, members)
        working = [variant for variant in variants if "error" not in variant.target] or variants
        for variant in variants:
            like = working[0] if "error" in variant.target else variant
            by_transforms.setdefault(repr([like.transforms, like.for_code]), []).append(variant)
        for variants in by_transforms.values():
            variants.sort(key=lambda variant: "error" in variant.target)
            yield from _by_fitness(config, variants, members)


def _settings(test: Test) -> dict[str, Any]:
    return {key: value for key, value in test.options.items() if key not in _OWN_OPTIONS}


def _variants(config: Config, prompts: list[Prompt], tests: list[Test]) -> list[Variant]:
    test, inputs = tests[0], [test.vars for test in tests]
    if "providerOutput" in test.settings:
        return [Variant("recorded", {"kind": "recorded"}, ["output"])]
    key = "providers" if "providers" in config.keys else "targets"
    given = test.settings.get("provider") or config.keys[key]
    providers = list(read_providers(config, given, config.place_of(key)))
    variants: list[Variant] = []
    for provider in providers:
        if not is_chosen([provider.label, provider.id], test.settings.get("providers")):
            continue
        for number, prompt in enumerate(prompts, 1):
            choices = (provider.prompts, test.settings.get("prompts"))
            if not all(is_chosen(prompt.names, wanted) for wanted in choices):
                continue
            try:
                variant = make_variant(config, provider, _adapted(config, prompt, test), inputs)
            except SuiteError as error:
                variant = erring_variant(config.lose(error, test.where))
            names = [slug(provider.name)] if len(providers) > 1 else []
            names += [slug(prompt.label) or f"prompt-{number}"] if len(prompts) > 1 else []
            name = "-".join(names) or "variant"
            variant.name = unused_name(name, [each.name for each in variants])
            variants.append(variant)
    if not variants:
        loss = SuiteError("no provider and prompt are left for this test", "check their labels")
        return [erring_variant(config.lose(loss, test.where))]
    return variants


def _adapted(config: Config, prompt: Prompt, test: Test) -> Prompt:
    """The prompt with the test's prefix, suffix and settings."""
    prompt = replace(prompt, config=prompt.config | config.all_loaded(_settings(test)))
    prefix, suffix = (str(test.options.get(key) or "") for key in ("prefix", "suffix"))
    if not prefix + suffix or prompt.loss:
        return prompt
    if not isinstance(prompt.template, str):
        raise SuiteError("only a prompt that is text can have a prefix or a suffix")
    return replace(prompt, template=prefix + prompt.template + suffix, file=None)


def _by_fitness(config: Config, variants: list[Variant], tests: list[Test]) -> Iterator[Run]:
    """Set apart the tests on which a template fails, since they would stop the collection."""
    fit, unfit, losses = [], [], []
    for test in tests:
        try:
            filled([variant.templates for variant in variants], test.vars)
            fit.append(test)
        except SuiteError as error:
            loss = SuiteError(f"the prompt fails on this test: {error.problem}", "rewrite it")
            losses.append(config.lose(loss, test.where))
            unfit.append(test)
    if fit:
        yield variants, fit
    if unfit:
        yield [erring_variant(losses[0])], unfit


def _as_keys(variants: list[Variant]) -> Keys:
    """`target` with what the variants have in common, and `variants` with the rest."""
    first = variants[0].target
    if len(variants) == 1:
        return {"target": first}
    kin = [each.target for each in variants if each.target["kind"] == first["kind"]]
    common = {key: value for key, value in first.items() if all(t.get(key) == value for t in kin)}
    own = {}
    for variant in variants:
        # A variant of another kind replaces the target whole.
        inherited = common if variant.target["kind"] == first["kind"] else {}
        own[variant.name] = {k: v for k, v in variant.target.items() if k not in inherited}
    return {"target": common, "variants": own}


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
        config = Config.read(path, output, judge, embedder)
        _note_left_out(config)
        lost = [key for key in _LOST_KEYS if config.keys.get(key)]
        losses = [config.lose(SuiteError(_LOST_KEYS[key]), config.place_of(key)) for key in lost]
        prompts, tests = read_prompts(config), read_tests(config)
        _fill_stand_ins(tests, [prompt.template for prompt in prompts])
        drafts: list[Draft] = []
        for variants, members in _runs_of(config, prompts, tests):
            taken = [draft.path.name.removesuffix(".eval.yaml") for draft in drafts]
            name = unused_name(_name(config.path), taken)
            drafts.append(_draft(config, name, variants, members, list(map(stand_in, losses))))
    drafts[0].losses = _distinct(config.losses)
    drafts[0].notes = _distinct([*warnings, *config.notes])
    return drafts


def _note_left_out(config: Config) -> None:
    for key in filter(_LEFT_OUT.get, config.keys):
        config.note(_LEFT_OUT[key], config.place_of(key))
    # These options can choose other tests, providers or judges than the rest of the file has.
    options = config.keys.get("commandLineOptions")
    for key in options if isinstance(options, dict) else ():
        if key not in _RUN_OPTIONS:
            fix = "import with --judge" if key == "grader" else ""
            config.note(f"the option {key} is left out", config.place_of("commandLineOptions"), fix)


def _name(path: Path) -> str:
    if path.name.endswith(".eval.yaml"):
        return f"{slug(path.name.removesuffix('.eval.yaml'))}-imported"
    return slug(re.sub(r"^promptfooconfig", "", path.stem)).replace(".", "-") or "promptfoo"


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


def _draft(
    config: Config, name: str, variants: list[Variant], tests: list[Test], lost: list[Keys]
) -> Draft:
    rows = []
    for test in tests:
        convert = Converter(config, test, variants).graders
        rows.append(Row(test, convert(test.default_assertions), convert(test.assertions)))
    defaults = _defaults(config, variants)
    defaults["pass_threshold"] = _apply_thresholds(config, rows)
    judged = [g for row in rows for g in _all(row.defaults + row.own) if g["type"] in _JUDGED]
    if judged:
        defaults["judge"] = _share_judge(judged, config.judge)
    for row in rows:
        row.own += [stand_in(loss) for loss in row.test.losses]
    shared = _share_graders(config, rows, lost)
    # A judge is shown `expected`, which it was not in the original.
    if not judged and (of_column := column_grader(config, rows)):
        shared.append(of_column)
    shared = named_apart(shared)
    taken: set[str] = set()
    for grader in shared:  # as they will be named at collection
        taken.add(grader.get("id") or unused_name(grader["type"], taken))
    for row in rows:
        row.own = named_apart(row.own, taken)
    about = config.keys.get("description")
    keys = {"description": str(about) if isinstance(about, str) else None, **_as_keys(variants)}
    if "variants" in keys:
        defaults["gate_variants"] = True
    keys |= {"defaults": defaults, "graders": shared, "dataset": dataset_of(config, rows)}
    draft = Draft(config.output / f"{name}.eval.yaml", without_empty(keys))
    draft.counts = f"{count(len(rows), 'case')}, {count(len(variants), 'variant')}"
    _place_dataset(draft, name)
    return draft


def _defaults(config: Config, variants: list[Variant]) -> Keys:
    given: Keys = {}
    for key in ("evaluateOptions", "commandLineOptions"):
        if isinstance(options := config.keys.get(key), dict):
            given |= options
    defaults: Keys = {"repeats": 1}
    # Users' providers were written for a process of their own, not for threads.
    if any(".py" in each.target.get("provider", "") for each in variants):
        defaults["concurrency"] = 1
    for theirs, ours in _RUN_OPTIONS.items():
        if isinstance(given.get(theirs), int) and given[theirs] > 0:
            defaults[ours] = given[theirs]
    defaults["repeats"] = min(defaults["repeats"], limits.REPEATS)
    return defaults


def _apply_thresholds(config: Config, rows: list[Row]) -> float:
    """Make each row's graders decide as its test did, and return the suite's threshold."""
    thresholds = {row.test.settings.get("threshold") for row in rows}
    # Code may score above 1, which only a group counts in full.
    has_code = any("promptfoo" in g for row in rows for g in _all(row.defaults + row.own))
    if len(thresholds) == 1 and not has_code and 0 < (common := thresholds.pop() or 0) <= 1:
        return common
    for row in rows:
        threshold = row.test.settings.get("threshold")
        if threshold is not None and (row.defaults or row.own):
            try:
                whole = group(row.defaults + row.own, threshold)
            except SuiteError as loss:
                whole = stand_in(config.lose(loss, row.test.where))
            row.defaults, row.own = ([], [whole]) if row.own else ([whole], [])
        for grader in (*row.defaults, *row.own):
            grader.pop("weight", None)
            if _has_scores(grader):
                grader["must_pass"] = True
    return 1


def _share_judge(judged: list[Keys], otherwise: str) -> Any:
    """Take the most usual judge from the graders, for the suite's defaults."""
    for grader in judged:
        grader.setdefault("judge", otherwise)
    usual = json.loads(Counter(json.dumps(g["judge"]) for g in judged).most_common(1)[0][0])
    for grader in judged:
        if grader["judge"] == usual:
            del grader["judge"]
    return usual


def _share_graders(config: Config, rows: list[Row], lost: list[Keys]) -> list[Keys]:
    """Take from the rows the default graders that came out alike for all of them."""
    shared = list(lost)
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
        return [stand_in(config.lose(loss, rows[0].test.where))]
    for row in unchecked:
        row.skip = "it has no assertion"
        config.note("this test checks nothing, so it is skipped", row.test.where)
    return shared


def _place_dataset(draft: Draft, name: str) -> None:
    dataset = draft.keys["dataset"]
    cases = [entry for entry in dataset if isinstance(entry, dict) and "id" in entry]
    if len(as_yaml(cases)) > _INLINE_CHARACTERS:
        file = draft.path.with_name(f"{name}.cases.yaml")
        draft.datasets[file] = cases
        sources = [entry for entry in dataset if isinstance(entry, str) or "id" not in entry]
        dataset = [file.name, *sources]
    is_one_path = len(dataset) == 1 and isinstance(dataset[0], str)
    draft.keys["dataset"] = dataset[0] if is_one_path else dataset
