"""Assertions that call a model. The questions are the same, and the judge's prompts are ours."""

import re
from typing import Any

from pytest_stageflow.core.data import as_text, show
from pytest_stageflow.core.errors import Location, SuiteError
from pytest_stageflow.core.options import listed
from pytest_stageflow.importers.drafts import Keys, literal
from pytest_stageflow.promptfoo.importer.config import Config, is_reference
from pytest_stageflow.promptfoo.importer.models import is_embedding, model_of, params_of
from pytest_stageflow.promptfoo.importer.nunjucks import filled, rendered, value_template
from pytest_stageflow.promptfoo.importer.providers import read_provider
from pytest_stageflow.promptfoo.importer.tests import Assertion, Test
from pytest_stageflow.promptfoo.runtime.target import chat_in

_FACTS = (
    "The output does not contradict the reference below. It may say less than the reference, or "
    "more, and differences that change no fact do not count.\n\nReference: VALUE"
)
_PASS_OR_FAIL = {
    "llm-rubric": "VALUE",
    "model-graded-closedqa": "The output meets this criterion: VALUE",
    "factuality": _FACTS,
    "model-graded-factuality": _FACTS,
}
# Each with the threshold that applies if the assertion gives none.
_RATED = {
    "g-eval": ("VALUE", 0.7),
    "answer-relevance": ("The output answers what the input asks, and keeps to that.", 0),
    "conversation-relevance": ("Every reply, in the input too, fits what was said before it.", 0.5),
    "context-relevance": ("All of input.context is needed to answer input.query.", 0),
    "context-recall": ("Each statement below can be found in input.context.\n\nVALUE", 0),
}
KINDS = {*_PASS_OR_FAIL, *_RATED, "context-faithfulness", "similar", "similar:cosine"}


def grader(config: Config, assertion: Assertion, value: Any, test: Test, where: Location) -> Keys:
    if assertion.kind.startswith("similar"):
        return _similarity(config, assertion, value, test, where)
    if prompt := assertion.rubricPrompt or test.options.get("rubricPrompt"):
        if assertion.kind != "llm-rubric" or assertion.threshold is not None:
            raise SuiteError("this judge's prompt cannot be replaced", "say it in a rubric")
        value = _as_rubric(config.loaded(prompt), value)
        config.note("rubricPrompt is the rubric in the judge's own prompt", where)
    if assertion.kind.endswith("factuality") and test.options.get("factuality"):
        raise SuiteError("factuality has no scores for its categories", "say it in a rubric")
    has_context = test.vars.get("context") and not assertion.contextTransform
    if assertion.kind.startswith("context-") and not has_context:
        fix = "use a grounded grader, with the path of the context"
        raise SuiteError("only a variable called context can be the context", fix)
    media = config.media_in(test.vars)
    if config.encoded.intersection(media):
        problem = "the judge would be sent a variable's sound or video as text"
        raise SuiteError(problem, "use a grader that needs no judge")
    keys = _judged(assertion, value, test)
    if any(data in filled(keys.get("rubric", ""), test.vars) for data in media):
        raise SuiteError(
            "the judge would be sent a variable's image as text", "describe it instead"
        )
    if (keys["type"], keys.get("pass_at")) in (("grounded", 0), ("rubric", 1)):
        problem = f"with no threshold, {assertion.type} passes any output, as it did"
        config.note(problem, where, "raise pass_at")
    problem = "judges are asked in other words, so a close call may go the other way"
    config.note(problem, Location(config.path))
    judge = _model(config, assertion, test, "text", where)
    return keys | ({"judge": judge} if judge else {}) | assertion.negation


def _judged(assertion: Assertion, value: Any, test: Test) -> Keys:
    kind, threshold = assertion.kind, assertion.threshold
    if kind == "context-faithfulness":
        share = _share(threshold or 0)
        return {"type": "grounded", "context": "input.context", "pass_at": share}
    if kind in _RATED:
        rubric, usual = _RATED[kind]
        threshold = usual if threshold is None else threshold
    else:
        rubric = _PASS_OR_FAIL[kind]
    if "VALUE" in rubric:
        rubric = rubric.replace("VALUE", _template(value, test))
    keys: Keys = {"type": "rubric", "rubric": rubric}
    if kind != "llm-rubric":
        keys = {"id": assertion.type, **keys}
    if threshold is None or (kind in _PASS_OR_FAIL and kind != "llm-rubric"):
        return keys
    if kind == "llm-rubric" and threshold <= 0.5:
        return keys  # the judge must say "pass" as well, which so low a score adds nothing to
    return keys | {"scale": "1_to_5", "pass_at": round(1 + 4 * _share(threshold), 6)}


def _similarity(
    config: Config, assertion: Assertion, value: Any, test: Test, where: Location
) -> Keys:
    model = _model(config, assertion, test, "embedding", where) or config.embedder
    threshold = _share(0.75 if assertion.threshold is None else assertion.threshold)
    rest = {"model": model, "pass_at": threshold} | assertion.negation
    texts = [_template(each, test) for each in listed(value) or [None]]
    graders = [{"type": "similarity", "value": text, **rest} for text in texts]
    if len(graders) == 1:
        return graders[0]
    # It must be like any of the texts, or under `not-` unlike all of them.
    match = "all" if assertion.negation else "any"
    return {"type": "group", "match": match, "graders": graders}


def _model(config: Config, assertion: Assertion, test: Test, role: str, where: Location) -> Any:
    given: Any = assertion.provider or test.options.get("provider")
    is_by_role = isinstance(given, dict) and bool({"text", "embedding"} & given.keys())
    given = config.loaded(given.get(role) if is_by_role else given)
    if not given:
        return None
    provider = read_provider(config, given, getattr(given, "where", where))
    if not is_by_role and is_embedding(provider.id) != (role == "embedding"):
        problem = f"{provider.id.partition('://')[0]} is no {role} model that is known here"
        if assertion.provider:
            raise SuiteError(problem, "write a grader with such a model in its place")
        # A test's provider is for all of its assertions, and can suit only one kind.
        default = config.embedder if role == "embedding" else config.judge
        config.note(f"{problem}, so {default} stands in", provider.where)
        return None
    model = model_of(provider.id, provider.config, config, provider.where)
    params = params_of(provider.id, provider.config, config, provider.where)
    params = {key: params[key] for key in params if key not in ("system", "response_format")}
    if not params:
        return model
    return (model if isinstance(model, dict) else {"name": model}) | {"params": params}


def _as_rubric(prompt: Any, rubric: Any) -> str:
    """The text of a judge's prompt, or of its messages, with the rubric in its place."""
    messages = (chat_in(prompt) if isinstance(prompt, str) else None) or listed(prompt)
    texts = [each.get("content") if isinstance(each, dict) else each for each in messages]
    if not all(isinstance(text, str) and not is_reference(text) for text in texts):
        raise SuiteError("a judge's prompt can only be text", "say it in a rubric")
    text = re.sub(r"\{\{\s*output\b[^}]*\}\}", "(see the output)", "\n\n".join(map(str, texts)))
    return re.sub(r"\{\{\s*rubric\s*\}\}", lambda _: as_text(rubric or ""), text)


def _share(threshold: float) -> float:
    if not 0 <= threshold <= 1:
        raise SuiteError(f"the threshold cannot be {threshold:g}", "give one from 0 to 1")
    return threshold


def _template(value: Any, test: Test) -> str:
    if isinstance(value, list) and value and all(isinstance(item, str) for item in value):
        value = "\n".join(f"- {item}" for item in value)
    if value and not isinstance(value, str):
        return literal(as_text(value))
    if not value or not rendered(value, test.vars).strip():
        raise SuiteError(f"the value cannot be {show(value)}", "write a text")
    return value_template(value, test.vars)
