"""What an app put into its requests by itself, apart from what a model or a tool said.

A baseline compares its fingerprints (`fingerprints_of`). Blame compares its texts (`parts_sent`, in
the format of `core/app_use.py`). Commands that write rules and cases read `recorded_prompts`.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from pytest_stageflow.calls.apis import anthropic, gemini, openai_chat, openai_responses
from pytest_stageflow.calls.apis.protocol import ChatApi
from pytest_stageflow.calls.store.recordings import Entry, read_recording, recording_path
from pytest_stageflow.calls.types import is_captured, parse_arguments
from pytest_stageflow.calls.wire import ModelRequest
from pytest_stageflow.capture.exchanges import CapturedCall
from pytest_stageflow.capture.replay.stored import texts_in
from pytest_stageflow.core.app_use import (
    BLANK_QUOTE,
    CONVERSATION_KEYS,
    QUOTE,
    Fingerprints,
    Sent,
    input_hole,
    quoted,
    reference_to,
)
from pytest_stageflow.core.data import each_value
from pytest_stageflow.core.errors import Location
from pytest_stageflow.core.output import Output, ToolCall, json_in
from pytest_stageflow.suite.fingerprints import fingerprint
from pytest_stageflow.suite.loading import Suite
from pytest_stageflow.suite.rules import Prompt, is_quoted

# A shorter reply, such as a label, is as likely to be a word of the prompt as to be quoted in it.
_SHORTEST_QUOTE = 20

AsMatched = Callable[[dict[str, Any]], dict[str, Any]]


def fingerprints_of(
    calls: Sequence[CapturedCall], output: Output, as_matched: AsMatched
) -> tuple[Fingerprints, Fingerprints]:
    """The fingerprints of the first chat call, and those that only other calls have."""
    said = [message.text for message in output.messages if message.role == "user"]
    replies: list[str] = []
    opening: Fingerprints = {}
    later: Fingerprints = {}
    for call in calls:
        if call.request is None:
            continue
        fingerprints = later if opening or call.request.is_embedding else opening
        for part, value in _fingerprints(
            call.request, said, replies, as_matched, is_opening=fingerprints is opening
        ):
            if value not in (*opening.get(part, ()), *later.get(part, ())):
                fingerprints.setdefault(part, []).append(value)
        if call.response is not None:
            reply = call.response.reply
            written = [reply.answer, *(parse_arguments(c.arguments) for c in reply.tool_calls)]
            replies += (text for text in texts_in(written) if len(text) >= _SHORTEST_QUOTE)
    return opening, later


def prompt_texts(request: ModelRequest) -> tuple[str, str]:
    """The system prompt and the first user message, which is where many apps put their prompt."""
    system = "\n\n".join(each.text for each in request.messages if each.role == "system")
    return system, next((each.text for each in request.messages if each.role == "user"), "")


def _fingerprints(
    request: ModelRequest,
    said: list[str],
    replies: list[str],
    as_matched: AsMatched,
    *,
    is_opening: bool,
) -> Iterator[tuple[str, str]]:
    """The first call also has one for what it lacks, so that adding it shows as a change."""
    yield "model", request.model
    if request.is_embedding:
        return
    system, user = prompt_texts(request)
    texts = {"system": _without(replies, system), "user": _without([*said, *replies], user)}
    for role, text in texts.items():
        if text or is_opening:
            yield "prompt", fingerprint(as_matched({f"{role} message": text}))
    tools = [vars(tool) for tool in sorted(request.tools, key=lambda tool: tool.name)]
    if tools or is_opening:
        yield "tools", fingerprint(as_matched({"tools": tools}))


def _without(quotes: Iterable[str], text: str) -> str:
    """What a model or a simulated user wrote differs from run to run, and is not the app's."""
    for quote in sorted(quotes, key=len, reverse=True):
        text = text.replace(quote, "")
    return text.replace("\r\n", "\n").strip()


_MOST_STEPS = 20
_SHORTEST_INPUT = 8  # a shorter one is as likely to be a word of the prompt
_LONGEST_VALUE = 10_000  # a longer one, such as an image, is no text to compare or to keep
# The model is a part of its own, and the others differ in each run.
_LEFT_OUT = ("model", "conversation", "previous_response_id")


def parts_sent(
    calls: Sequence[CapturedCall],
    tool_calls: Sequence[ToolCall],
    case_input: Any,
    said: list[str],
    as_matched: AsMatched,
) -> Sent:
    """`said` are a conversation's messages. `as_matched` blanks what the suite ignores."""
    reader = _StepReader(case_input, said, as_matched)
    steps: list[Sent] = []
    for call in calls:
        request = call.request
        # A batch of texts to embed builds an index, in whichever trial comes first.
        if request is None or (request.is_embedding and len(request.messages) > 1):
            continue
        if len(steps) <= _MOST_STEPS and (step := reader.step(request)) not in steps:
            steps.append(step)
        reader.learn(call)
    sent = {"more_steps": "not kept"} if len(steps) > _MOST_STEPS else {}
    steps.sort(key=lambda step: "embedded" in step)
    for number, step in enumerate(steps[:_MOST_STEPS], 1):
        prefix = "app." if number == 1 else f"app.call{number}."
        sent |= {prefix + part: text for part, text in step.items()}
    sent |= reader.taken_from_replies
    for tool in tool_calls:
        result = fingerprint(as_matched({"result": tool.result_summary}))
        sent.setdefault(f"result.{tool.name}.{fingerprint(tool.args)}", result)
    return sent


class _StepReader:
    """Reads one trial's requests in order, and learns from each reply what later ones may quote."""

    def __init__(self, case_input: Any, said: list[str], as_matched: AsMatched) -> None:
        self._as_matched = as_matched
        inputs = enumerate(texts_in(case_input), 1)
        self._inputs = {text: input_hole(n) for n, text in inputs if len(text) >= _SHORTEST_INPUT}
        self._quotes = set(texts_in(said))
        self._called: set[str] = set()
        self._last: tuple[list[Any], list[Any]] = [], []  # a conversation, and the app's part of it
        self._marked: dict[str, str] = {}  # a text that came before a reply does not quote it
        self._step = ""  # the fingerprint of the last one
        self._sources: dict[str, set[str]] = defaultdict(set)  # the steps that gave each quote
        self._quoted_in: dict[str, list[str]] = {}  # by text: the sources of each of its quotes
        self.taken_from_replies: Sent = {}

    def learn(self, call: CapturedCall) -> None:
        if call.response is not None:
            reply = call.response.reply
            arguments = [parse_arguments(each.arguments) for each in reply.tool_calls]
            lines = reply.answer.splitlines()
            for text in texts_in([reply.answer, lines, json_in(reply.answer), arguments]):
                self._quotes.add(text)
                self._sources[text.casefold()].add(self._step)
            self._called.update(each.name for each in reply.tool_calls)

    def step(self, request: ModelRequest) -> Sent:
        body = {key: value for key, value in request.body.items() if key not in _LEFT_OUT}
        for key in CONVERSATION_KEYS:
            if isinstance(body.get(key), list) and not request.is_embedding:
                body[key] = self._own_entries(request, key)
        step = {"api": request.api.NAME, "model": request.model}
        # Reading the messages again takes long, and a first request has only the app's own.
        is_all_own = all(body.get(key) == request.body.get(key) for key in CONVERSATION_KEYS)
        names = _names_of_texts(request if is_all_own else replace(request, body=body))
        for text, name in names.items():
            step[name] = self._as_matched({"text": self._with_quotes_marked(text)})["text"]

        def stored(text: str) -> str:
            if text in names:
                return reference_to(names[text])
            return f"[omitted {fingerprint(text)}]" if len(text) > _LONGEST_VALUE else text

        for key, value in self._as_matched(each_value(body, stored)).items():
            step[f"params.{key}"] = json.dumps(value, ensure_ascii=False)
        self._note_what_is_taken(step, request, names)
        return step

    def _note_what_is_taken(self, step: Sent, request: ModelRequest, texts: Iterable[str]) -> None:
        """Steps look the same whichever reply they quote, and however much history they keep."""
        self._step = fingerprint({part: QUOTE.sub(BLANK_QUOTE, step[part]) for part in step})
        taken, key = self.taken_from_replies, f"history.{self._step}"
        kept = sum(message.role == "assistant" for message in request.messages)
        taken[key] = f"{taken.get(key, '')} {kept}".strip()
        if sources := [each for text in texts for each in self._quoted_in[text]]:
            taken.setdefault(f"quotes.{self._step}", " ".join(sources))

    def _own_entries(self, request: ModelRequest, key: str) -> list[Any]:
        """An agent sends its history again with each call, and only what is new is looked at."""
        entries, (before, own) = request.body[key], self._last
        if entries[: len(before)] != before:
            before, own = [], []
        own = own + [each for each in entries[len(before) :] if self._is_own(request, key, each)]
        self._last = entries, own
        return own

    def _is_own(self, request: ModelRequest, key: str, entry: Any) -> bool:
        """Whether the app put words of its own into this entry of the conversation."""
        if not self._marked:  # the first request
            return True
        for message in replace(request, body={key: [entry]}).messages:
            text = message.text.strip()
            is_quote = text in self._quotes and message.text not in self._marked
            if message.role == "assistant":
                is_reply = any(call.name in self._called for call in message.calls)
                is_own = not (is_reply or is_quote or not (text or message.calls))
            elif message.role == "tool":
                is_own = bool(text)
            else:  # what a model said may be all that the app asks of another
                is_own = not is_quote or len(request.messages) <= 2
            if is_own:
                return True
        return False

    def _with_quotes_marked(self, text: str) -> str:
        if text in self._marked:
            return self._marked[text]
        sources = self._quoted_in[text] = []

        def hole(quote: str) -> str:
            if quote in self._inputs:
                return self._inputs[quote]
            sources.append("|".join(sorted(self._sources[quote.casefold()])) or "user")
            return quoted(quote)

        folded = text.casefold()
        found = [quote for quote in {*self._quotes, *self._inputs} if quote.casefold() in folded]
        if text in self._inputs:  # as it mostly is, and a pattern for each case is slow to compile
            self._marked[text] = hole(text)
        elif found:
            found.sort(key=lambda quote: (-len(quote), quote))
            pattern = rf"(?<!\w)(?:{'|'.join(map(re.escape, found))})(?!\w)"
            self._marked[text] = re.sub(pattern, lambda match: hole(match[0]), text, flags=re.I)
        return self._marked.setdefault(text, text)


def _names_of_texts(request: ModelRequest) -> dict[str, str]:
    """The name of each text in the request: its role, numbered from the second on, or its tool."""
    names = {tool.description: f"tools.{tool.name}" for tool in request.tools if tool.description}
    roles: Counter[str] = Counter()

    def name(text: str) -> str:
        role: str | None = next((each.role for each in request.messages if text in each.text), None)
        if role is not None and text.strip() and text not in names:
            role = "embedded" if request.is_embedding else role
            roles[role] += 1
            names[text] = role if roles[role] == 1 else f"{role}#{roles[role]}"
        return text

    if request.is_embedding:
        for message in request.messages:
            name(message.text)
    request.with_texts(name)
    return names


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
