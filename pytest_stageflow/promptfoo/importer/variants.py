"""Which prompts and providers each test runs against, and those as a suite's variants."""

import json
from collections.abc import Iterator
from dataclasses import replace
from os.path import normpath
from pathlib import Path
from typing import Any

from pytest_stageflow.core.data import each_text, unused_name
from pytest_stageflow.core.errors import SuiteError
from pytest_stageflow.importers.drafts import Keys
from pytest_stageflow.promptfoo.importer.config import Config
from pytest_stageflow.promptfoo.importer.datasets import slug
from pytest_stageflow.promptfoo.importer.nunjucks import strict
from pytest_stageflow.promptfoo.importer.prompts import Prompt
from pytest_stageflow.promptfoo.importer.providers import (
    Variant,
    erring_target,
    is_chosen,
    make_variant,
    read_providers,
)
from pytest_stageflow.promptfoo.importer.tests import Test
from pytest_stageflow.readers.files import read_text

Run = tuple[list[Variant], list[Test]]

# A test's options that are not settings for its provider.
_OWN_OPTIONS = """
    prefix suffix transform postprocess transformVars storeOutputAs provider providers rubricPrompt
    factuality disableVarExpansion disableConversationVar disableDefaultAsserts runSerially
""".split()  # noqa: SIM905


def runs_of(config: Config, prompts: list[Prompt], tests: list[Test]) -> Iterator[Run]:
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
        return [Variant("recorded", {"kind": "recorded"}, test.where, ["output"])]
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
                variant = Variant("", erring_target(config.lose(error, test.where)), prompt.where)
            names = [slug(provider.name)] if len(providers) > 1 else []
            names += [slug(prompt.label) or f"prompt-{number}"] if len(prompts) > 1 else []
            name = "-".join(names) or "variant"
            variant.name = unused_name(name, [each.name for each in variants])
            variants.append(variant)
    if not variants:
        loss = SuiteError("no provider and prompt are left for this test", "check their labels")
        return [Variant("none", erring_target(config.lose(loss, test.where)), test.where)]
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
    texts: list[str] = []

    def collect(text: str) -> str:
        texts.append(text)
        return text

    for variant in variants:
        for key in variant.target.keys() & {"system", "prompt", "messages", "body"}:
            part = variant.target[key]
            is_file = isinstance(part, dict) and list(part) == ["file"]
            each_text(
                read_text(Path(normpath(config.output / part["file"]))) if is_file else part,
                collect,
            )
    fit, unfit, losses = [], [], []
    for test in tests:
        try:
            for text in dict.fromkeys(texts):
                strict(text).render(test.vars)
            fit.append(test)
        except SuiteError as error:
            loss = SuiteError(f"the prompt fails on this test: {error.problem}", "rewrite it")
            losses.append(config.lose(loss, test.where))
            unfit.append(test)
    if fit:
        yield variants, fit
    if unfit:
        yield [Variant("none", erring_target(losses[0]), unfit[0].where)], unfit


def as_keys(variants: list[Variant]) -> Keys:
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
