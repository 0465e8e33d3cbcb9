"""An app's prompt as its recording shows it, for the commands that write rules and cases."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from pytest_stageflow.calls.apis import anthropic, gemini, openai_chat, openai_responses
from pytest_stageflow.calls.apis.protocol import ChatApi
from pytest_stageflow.calls.store.recordings import Entry, read_recording, recording_path
from pytest_stageflow.calls.types import is_captured
from pytest_stageflow.calls.wire import ModelRequest
from pytest_stageflow.capture.sent import prompt_texts
from pytest_stageflow.core.errors import Location
from pytest_stageflow.suite.loading import Suite
from pytest_stageflow.suite.rules import Prompt, is_quoted

_APIS: tuple[ChatApi, ...] = (anthropic, gemini, openai_chat, openai_responses)
_BETWEEN_SENTENCES = re.compile(r"(?<=[^\d][.!?]) +")


def recorded_prompts(suite: Suite) -> list[Prompt]:
    """The texts that the app sent, less what belongs to a single case."""
    path = recording_path(suite.path, suite.id)
    requests = _requests_by_case(read_recording(path), suite.variant)
    texts = {case: list(map(prompt_texts, own)) for case, own in requests.items()}
    if len(texts) == 1:  # with nothing to compare, only the system prompt is surely the app's
        prompts = [system for own in texts.values() for system, _ in own]
    else:
        prompts = _shared([[text for pair in own for text in pair] for own in texts.values()])
    prompts = list(dict.fromkeys(filter(str.strip, prompts)))
    # A rule may be in a tool's description or result, or in a prompt that only one case reaches.
    for rule in suite.rules:
        if not any(is_quoted(rule.text, prompt) for prompt in prompts):
            sent = (text for own in requests.values() for each in own for text in _texts(each))
            if any(is_quoted(rule.text, text) for text in sent):
                prompts.append(f"- {rule.text}")
    return [Prompt(text, Location(path)) for text in prompts]


def _requests_by_case(
    entries: Iterable[Entry], variant: str | None
) -> dict[str, list[ModelRequest]]:
    """Extra trials are left out, since a mutant's prompt lacks a rule."""
    apis = {api.NAME: api for api in _APIS}
    requests = defaultdict(list)
    for entry in entries:
        is_own = entry.case and entry.variant == variant and entry.purpose is None
        if is_own and is_captured(entry.reply) and (api := apis.get(entry.reply["api"])):
            requests[entry.case].append(ModelRequest(api, "", entry.reply["request"], api))
    return requests


def _texts(request: ModelRequest) -> list[str]:
    texts = []

    def collect(text: str) -> str:
        texts.append(text)
        return text

    request.with_texts(collect)
    return texts


def _shared(cases: Sequence[list[str]]) -> list[str]:
    """Each text with only the sentences that another case was sent too."""
    cases_with: Counter[str] = Counter()
    for texts in cases:
        lines = {line for text in texts for line in text.split("\n")}
        cases_with.update({part for line in lines for part in _BETWEEN_SENTENCES.split(line)})

    def reduced(text: str) -> str:
        lines = []
        for line in text.split("\n"):
            kept = [part for part in _BETWEEN_SENTENCES.split(line) if cases_with[part] > 1]
            if kept or not line.strip():
                lines.append(" ".join(kept))
        return "\n".join(lines)

    return [reduced(text) for text in dict.fromkeys(text for texts in cases for text in texts)]
