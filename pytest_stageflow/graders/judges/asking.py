"""Asking a judge, and reading its verdict.

The wording of a request is in `prompts.py`. Its layout, which is made here, is just as much part of
what recordings are found by.
"""

import asyncio
import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from pydantic import PrivateAttr

from pytest_stageflow.calls.secrets import without_credentials
from pytest_stageflow.calls.types import Reply, Request
from pytest_stageflow.core.cases import Case
from pytest_stageflow.core.data import as_text, digest
from pytest_stageflow.core.output import Output, outcome_of
from pytest_stageflow.core.reasoning import has_reasoning_tag, without_reasoning
from pytest_stageflow.graders.base import BuiltinGrader, Grader
from pytest_stageflow.graders.judges import prompts
from pytest_stageflow.matching.schemas import object_schema
from pytest_stageflow.suite.fingerprints import fingerprint
from pytest_stageflow.suite.loading import Preparation
from pytest_stageflow.suite.spec import JudgeSettings, Model, ModelSpec
from pytest_stageflow.targets.base import BuiltinTarget
from pytest_stageflow.targets.context import Context

_MAX_CHARACTERS = 20_000  # repairs take more than linear time
_QUOTE = "[\"'\u201c\u201d\u2018\u2019]"
_STRING = r'"(?:\\.|[^"\\])*"'
# What may follow a value: the end of its object, or the next key. A comment may come first.
_VALUE_END = rf"\s*,?\s*(?:(?://|#).*\s*|/\*.*?\*/\s*)?,?\s*(?:\}}|{_QUOTE}?\w+{_QUOTE}?\s*:)"


def _key(name: str) -> str:
    return rf"(?<![\w\\]){_QUOTE}?{name}{_QUOTE}?\s*:\s*"


def written_values(text: str, key: str) -> list[str]:
    """The first word after each `key:` that stands where an object's key would."""
    return re.findall(rf"""(?:[{{,]|{_QUOTE}\s|^)\s*{_key(key)}{_QUOTE}?(\w+(?:\.\d+)?)""", text)


def repaired_object(text: str, key: str) -> tuple[str, dict[str, Any]] | None:
    """The text's one object and its source, if it is complete and plainly gives `key` a value.

    json-repair makes something of any text: it finishes a reply that was cut off, and reads
    `true or false` as true. So its result is used only where the verdict was written out in full.
    """
    opening = re.search(rf"\{{\s*(?://.*\s*)?{_QUOTE}?\w+{_QUOTE}?\s*:", text)
    if opening is None:
        return None
    end = text.rfind("}") + 1
    source = text[opening.start() : end]
    if len(source) > _MAX_CHARACTERS or "{" in text[end:] or not _is_complete(source):
        return None
    import json_repair

    try:
        found = json_repair.loads(source)
    except (ValueError, RecursionError):
        return None
    if isinstance(found, dict) and key in found and _is_written(source, key, found[key]):
        return source, found
    return None


def _is_complete(source: str) -> bool:
    signs = re.sub(_STRING, "", source)
    return (
        source.endswith("}")
        and signs.count("{") == signs.count("}")
        and signs.count("[") == signs.count("]")
        and not re.search(r"[\[,]\s*(\.\.\.|\u2026)\s*,?\s*[\]}]", signs)
    )


def _is_written(source: str, key: str, value: Any) -> bool:
    """Whether the value, or each verdict in a list of claims, stands alone after its key."""
    if isinstance(value, list):
        has_one_list = len(re.findall(rf"{_key(key)}\[", source)) == 1
        if not value:
            return has_one_list and bool(re.search(rf"{_key(key)}\[\s*\]", source))
        counts = {len(value), len(re.findall(_key("supported"), source))}
        counts.add(len(re.findall(_key("claim"), source)))
        counts.add(len(re.findall(_alone("supported", r"\w+"), source)))
        return has_one_list and len(counts) == 1
    return bool(re.search(_alone(key, re.escape(str(value))), source, re.IGNORECASE))


def _alone(key: str, value: str) -> str:
    return rf"{_key(key)}{_QUOTE}?{value}\b{_QUOTE}?(?={_VALUE_END})"


V = TypeVar("V")

_DECODER = json.JSONDecoder()
_REFUSAL = re.compile(r"[^{]*\bI (cannot|can.t|am unable to) (grade|judge|evaluate|assess)", re.I)
_INLINE_FILE = re.compile(r"data:([\w.+/-]+);base64,[A-Za-z0-9+/=]{1000,}")
_BARE_VERDICT = re.compile(
    # No brace or colon may go with a lone word, or `{"pass": ""}` would be a pass.
    r"""\A[\s*`"']*(?P<alone>\w+)[\s*`"'.!]*\Z"""
    r"|^\W*(?:verdict|score|winner)\W*:\W*(?P<named>\w+)\W*$",
    re.I | re.M,
)


@dataclass(frozen=True)
class Form(Generic[V]):
    """The answer that a judge is to give beside its reason: its key, its schema and its parser."""

    key: str
    schema: dict[str, Any]
    read: Callable[[Any], V | None]


@dataclass(frozen=True)
class Vote(Generic[V]):
    """One reply of a judge: its verdict, and its reason."""

    value: V
    reason: str


def vote_details(verdicts: list[Any]) -> dict[str, Any] | None:
    """A grade's note that its votes differed, by which the report offers it first for a label."""
    return {"votes_disagree": True} if len(set(verdicts)) > 1 else None


def json_objects(text: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """The outermost JSON objects in a text, each with its source."""
    offset = 0
    while (start := text.find("{", offset)) >= 0:
        try:
            found, offset = _DECODER.raw_decode(text, start)
            yield text[start:offset], found
        except (ValueError, RecursionError):
            offset = start + 1


def _normalised(text: str) -> str:
    return re.sub(r"[\s\\]", "", text).lower()


def _without_code_fence(text: str) -> str:
    return re.sub(r"\A```\w*|```\Z", "", text.strip()).strip()


def read_vote(reply: str, form: Form[V], judged: str) -> Vote[V] | None:
    """The judge's one verdict. Its reasoning, and what it quotes from `judged`, do not count."""
    text = without_reasoning(reply)
    # A tag that the judge quotes must not make the quoted verdict after it the whole answer.
    is_quoting = has_reasoning_tag(judged) and not has_reasoning_tag(reply.lstrip()[:12])
    whole = _without_code_fence(reply if is_quoting else text)
    objects = list(json_objects(text))
    repaired = _repaired(text, form, objects)
    candidates = [
        (source, found.get(form.key, found.get("verdict")), str(found.get("reason") or ""))
        for source, found in objects + repaired
    ]
    candidates += [
        (line[0], line[line.lastgroup or 0], whole) for line in _BARE_VERDICT.finditer(text)
    ]
    votes = [
        Vote(value, reason)
        for source, given, reason in candidates
        if (value := form.read(given)) is not None
        and (source.strip() == whole or _normalised(source) not in _normalised(judged))
    ]
    if not votes or _REFUSAL.match(text):
        return None
    values = [vote.value for vote in votes] + [*_loose_values(text, form, judged)]
    if repaired:
        written = (word for key in (form.key, "verdict") for word in written_values(text, key))
        values += [value for value in map(form.read, written) if value is not None]
    return votes[0] if all(value == values[0] for value in values) else None


def _repaired(
    text: str, form: Form[V], objects: list[tuple[str, dict[str, Any]]]
) -> list[tuple[str, dict[str, Any]]]:
    """The reply's broken JSON object, if it has one beside the valid `objects`."""
    for source, found in objects:
        if form.key in found or "verdict" in found:
            text = text.replace(source, "")
    repaired = repaired_object(text, form.key) or repaired_object(text, "verdict")
    return [repaired] if repaired else []


def _loose_values(text: str, form: Form[V], judged: str) -> Iterator[V]:
    """Verdicts that parsing passes over: in broken JSON, or under a key given twice."""
    for source, found in json_objects(text):
        if _normalised(source) in _normalised(judged):
            text = text.replace(source, "")
        elif form.key in found:  # what is nested in a whole verdict is not one
            own = json.loads(source, object_pairs_hook=list)
            values = (form.read(value) for key, value in own if key == form.key)
            yield from (value for value in values if value is not None and value != [])
            text = text.replace(source, "")
    for given in re.findall(rf'"{form.key}"\s*:\s*"?(\w+)', text):
        if (value := form.read(given)) is not None:
            yield value


def fenced(sections: dict[str, str]) -> tuple[str, str]:
    """Put each section in tags that its text cannot close. Returns their suffix, and the text."""
    mark = digest(sections)[:10]  # no text can hold its own hash, so none can close its section
    tagged = (f"<{name}-{mark}>\n{text}\n</{name}-{mark}>" for name, text in sections.items())
    return mark, "\n\n".join(tagged)


def transcript(output: Output) -> str:
    """A conversation as JSON lines, in which no reply can pose as another speaker."""
    events: list[tuple[int, int, dict[str, Any]]] = [
        (message.turn, 0 if message.role == "user" else 2, {message.role: message.text})
        for message in output.messages
    ]
    for call in output.tool_calls:
        outcome = outcome_of(call.policy_outcome, call.status)
        event = {"tool_call": call.name, "arguments": call.args, "outcome": outcome}
        events.append((call.turn, 1, {**event, "result": call.result_summary}))
    gave_data = output.payload is not None and not output.reading.is_payload_a_transcript
    if gave_data and not output.final_reply:
        events.append((output.turns, 3, {"data": output.data()["payload"]}))
    if output.files:
        events.append((output.turns, 4, {"changed_files": output.files}))
    return "\n".join(as_text(event) for *_, event in sorted(events, key=lambda event: event[:2]))


class Judged(BuiltinGrader):
    """The base of the graders that ask a judge."""

    calls_models = True

    judge: Model | None = None
    judge_settings: JudgeSettings | None = None

    _judge: ModelSpec = PrivateAttr()
    _settings: JudgeSettings = PrivateAttr()

    def prepare(self, preparation: Preparation, target: BuiltinTarget) -> None:
        suite = preparation.suite
        super().prepare(preparation, target)
        self._judge = suite.judge(self.judge)
        own = self.judge_settings.model_dump(exclude_unset=True) if self.judge_settings else {}
        self._settings = suite.spec.defaults.judge_settings.model_copy(update=own)

    def criteria(self, output: Output, case: Case) -> str:
        """What the judge holds this output to, for a person who checks its grade."""
        raise NotImplementedError

    @property
    def judge_name(self) -> str:
        return self._judge.name

    @property
    def prompt_version(self) -> int:
        return prompts.VERSION

    def judging_fingerprint(self) -> str:
        """A hash of all that decides a verdict, without what the verdict counts for (`weight`)."""
        left_out = {*Grader.model_fields, "judge", "judge_settings"} - {"type", "negate"}
        keys = {name: getattr(self, name) for name in self.model_fields_set - left_out}
        judge = self._judge
        script = judge.script if judge.is_scripted else None
        params = without_credentials(judge.params)
        if self.prompt_version > 1:  # fingerprints from before prompts had versions stay valid
            keys["prompt_version"] = self.prompt_version
        return fingerprint([keys, judge.name, params, script, self._settings])

    async def ask(
        self, task: str, material: dict[str, Any], form: Form[V], context: Context
    ) -> list[Vote[V]]:
        """Ask the judge once for each vote. One unreadable vote is an error, not an abstention."""
        sections = {name: as_text(value) for name, value in material.items() if value is not None}
        if "input" in sections:  # in base64 an image is a long and costly text that tells nothing
            sections["input"] = _INLINE_FILE.sub(r"[a file of type \1]", sections["input"])
        judged = "\n".join(sections.values())

        def read(reply: Reply) -> Vote[V] | None:
            return read_vote(reply.text, form, judged)

        requests = (self._request(task, sections, form, n) for n in range(self._settings.votes))
        return await all_of(context.ask(each, read, "the judge", "verdict") for each in requests)

    def _request(self, task: str, sections: dict[str, str], form: Form[V], vote: int) -> Request:
        mark, user = fenced(sections)
        schemas = {"reason": {"type": "string"}, form.key: form.schema}
        # A judge that writes its reason first can think before it decides.
        keys = ("reason", form.key) if self._settings.reasoning else (form.key, "reason")
        shape = ", ".join(f'"{key}": {prompts.PLACEHOLDERS[key]}' for key in keys)
        system = prompts.SYSTEM.format(task=task, mark=mark, shape=shape)
        temperature = self._settings.temperature
        return Request(
            self._judge,
            [{"role": "system", "content": system}, {"role": "user", "content": user}],
            {} if temperature is None else {"temperature": temperature},
            schema=object_schema({key: schemas[key] for key in keys}),
            schema_in_prompt=True,
            vote=vote,
        )


def joint_fingerprint(judges: Iterable[Judged]) -> str:
    """Of graders that share an id and so a calibration, as where each case has its own rubric."""
    each = sorted({judge.judging_fingerprint() for judge in judges})
    return each[0] if len(each) == 1 else fingerprint(each)


async def all_of(work: Any) -> list[Any]:
    """Like `gather`, but every call ends, and is paid for and cached, before an error is raised."""
    results = await asyncio.gather(*work, return_exceptions=True)
    for result in results:
        if isinstance(result, BaseException):
            raise result
    return results
