"""`--eval-compare`: a further variant for each model on the command line."""

import re
from collections.abc import Callable
from dataclasses import replace

from pytest_stageflow.core.data import unused_name
from pytest_stageflow.core.errors import Gap, SuiteError
from pytest_stageflow.suite.loading import Suite, variants_of
from pytest_stageflow.suite.spec import ModelSpec

_NOT_IN_NAMES = re.compile(r"::|[\[\]]")


def with_compared_models(
    suite: Suite, model_of: Callable[[Suite], ModelSpec | None], warnings: list[SuiteError]
) -> list[Suite]:
    """The suite's variants, and the first of them again on each model.

    `model_of` gives the model that the plugin calls for a target, if any. A suite without variants
    becomes the first, under its model's name. A captured app picks its own, and is "current".
    """
    variants = variants_of(suite)
    if not suite.settings.compared_models:
        return variants
    base, own = variants[0], model_of(variants[0])
    where = base.place_of("target")
    if own is None and model_of(_on_model(base, base.settings.compared_models[0])) is None:
        kind = base.spec.target.get("kind")
        problem = f"--eval-compare does not reach this {kind} target, so no model is compared"
        fix = 'set "capture: true" on an app, or give the suite "variants" of its own'
        if kind == "recorded":  # it has no model to compare, so it leaves nothing unchecked
            warnings.append(SuiteError(problem, "its answers are stored", where))
        else:
            warnings.append(Gap(problem, fix, where))
        return variants
    models = list(dict.fromkeys(base.settings.compared_models))
    if own is not None and own.name in models and not (own.api_base or own.params):
        models.remove(own.name)
        problem = f"--eval-compare names {own.name}, on which the suite runs already"
        warnings.append(SuiteError(problem, "name another model", where))
    if not models:
        return variants
    every = {each.variant or _name(own.name if own else "current"): each for each in variants}
    for model in models:
        every[unused_name(_name(model), every)] = _on_model(base, model)
    names = dict.fromkeys(every)
    return [
        replace(each, variant=name, spec=each.spec.model_copy(update={"variants": names}))
        for name, each in every.items()
    ]


def _name(model: str) -> str:
    return _NOT_IN_NAMES.sub("_", model)


def _on_model(suite: Suite, model: str) -> Suite:
    """The suite as under `--eval-model`. A model that is only tried out is held to no gate."""
    defaults = suite.spec.defaults.model_copy(update={"gate_variants": False})
    return replace(
        suite,
        spec=suite.spec.model_copy(update={"defaults": defaults}),
        settings=replace(suite.settings, model=model),
        has_own_model=False,
    )
