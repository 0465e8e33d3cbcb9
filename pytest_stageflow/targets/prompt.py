"""`kind: prompt` and `kind: stage`: one chat call, from templates or from a Stageflow pipeline."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, PlainValidator, PrivateAttr

from pytest_stageflow.calls.messages.reading import is_openai_chat, read_messages
from pytest_stageflow.calls.messages.transcripts import spoken_messages, tool_call_of
from pytest_stageflow.calls.senders.structured import schema_instruction
from pytest_stageflow.calls.types import Reply, Request, Step
from pytest_stageflow.core.cases import Case
from pytest_stageflow.core.data import LocatedDict, place, show
from pytest_stageflow.core.errors import Location, SuiteError, errors_at, suggest
from pytest_stageflow.core.options import Options, listed, parse
from pytest_stageflow.core.output import Message, Output, Usage
from pytest_stageflow.matching.paths import DataPath
from pytest_stageflow.matching.schemas import JsonSchema, object_schema
from pytest_stageflow.readers.yaml_reader import read_mapping
from pytest_stageflow.suite.fields import (
    File,
    Params,
    Schema,
    Templates,
    TemplateText,
    beside,
    read_template,
    reader,
)
from pytest_stageflow.suite.loading import Preparation, foreign_model
from pytest_stageflow.suite.spec import Model, ModelSpec
from pytest_stageflow.suite.templates import Template
from pytest_stageflow.targets.base import BuiltinTarget
from pytest_stageflow.targets.chats import media_type, message_part, read_chat
from pytest_stageflow.targets.context import Context


def from_reply(chat: list[dict[str, Any]], reply: Reply) -> Output:
    """The output of a single chat call. We run no tool that it asks for."""
    turn = max(1, sum(entry["role"] == "user" for entry in chat))
    hosted = [call.model_copy(update={"turn": turn}) for call in reply.hosted_calls]
    asked = [tool_call_of(Step(call, turn)) for call in reply.tool_calls]
    stubbed = [call.model_copy(update={"policy_outcome": "stubbed"}) for call in asked]
    said = spoken_messages(read_messages(chat) or [])
    # Whatever the assistant says in the request was written for it, as an example or a history.
    answers = [number for number, message in enumerate(said, 1) if message.role == "assistant"]
    return Output(
        given_messages=max(answers, default=0),
        call_positions=[len(said)] * len(hosted) + [len(said) + bool(reply.text)] * len(asked),
        messages=[*said, Message(role="assistant", text=reply.text, turn=turn)],
        tool_calls=[*hosted, *stubbed],
        usage=Usage.total([reply]),
        latency_ms=reply.latency_ms,
        model=reply.model,
    ).with_reading(cut_short=reply.cut_short)


# Older pipelines use the second path of each pair.
_INPUT_SCHEMA = ("io.input.schema", "clone_input_schema")
_OUTPUT_SCHEMA = ("io.output.schema", "payload_schema")
_NAMED_SCHEMA = "#/schemas/"


class StageTarget(BuiltinTarget):
    """One chat call, from a stage's system prompt, model and schemas."""

    pipeline: File | None = None
    stage: str | None = None
    file: File | None = None
    model: Model | None = None

    _model: ModelSpec = PrivateAttr()
    _system: str = PrivateAttr()
    _task: dict[str, str | None] = PrivateAttr()
    _input_schema: JsonSchema | None = PrivateAttr()
    _output_schema: JsonSchema | None = PrivateAttr()

    def prepare(self, preparation: Preparation) -> None:
        if self.file and not self.pipeline and not self.stage:
            pipeline = LocatedDict(Location(self.file))
            stage = read_mapping(self.file)
        elif self.pipeline and self.stage and not self.file:
            pipeline = read_mapping(self.pipeline)
            stage = _find_stage(pipeline, self.stage)
        else:
            raise SuiteError("the stage is not named", 'give "pipeline" and "stage", or "file"')
        if not isinstance(stage.get("system_prompt"), str):
            raise SuiteError('the stage has no "system_prompt" text', "add one", stage.where)
        holder = stage if stage.get("model") else pipeline
        own = foreign_model(holder.get("model"), place(holder, "model", holder.where))
        self._model = preparation.choose_model(self.model or own)
        self._input_schema = _schema(stage, _INPUT_SCHEMA, pipeline)
        self._output_schema = _schema(stage, _OUTPUT_SCHEMA, pipeline)
        self._system = preparation.prompt(str(stage["system_prompt"]), stage["system_prompt"].where)
        task = preparation.suite.spec.task
        self._task = {key: text and preparation.prompt(text, task.where) for key, text in task}
        if self._output_schema:
            self._system += f"\n\n{schema_instruction(self._output_schema.data)}"

    def check(self, case: Case, preparation: Preparation) -> None:
        if self._input_schema and (problem := self._input_schema.mismatch(case.input)):
            fix = "correct the case or io.input.schema; a table's number needs a NAME:json column"
            raise SuiteError(f"the input does not fit the stage: {problem}", fix, case.where)

    def shows_whole_prompt(self) -> bool:
        return True

    def input_schema(self) -> dict[str, Any] | None:
        return self._input_schema.data if self._input_schema else None

    def answer_schema(self) -> JsonSchema | None:
        return self._output_schema

    def default_path(self) -> str:
        return "payload"

    async def run(self, case: Case, context: Context) -> Output:
        parts = {
            "Goal": case.goal or self._task["goal"],
            "Context": self._task["context"],
            "Constraints": self._task["constraints"],
            "Input": json.dumps(case.input, ensure_ascii=False, indent=2),
        }
        message = "\n\n".join(f"{title}:\n{text.strip()}" for title, text in parts.items() if text)
        chat = [{"role": "system", "content": self._system}, {"role": "user", "content": message}]
        schema = self._output_schema.data if self._output_schema else None
        request = Request(self._model, chat, schema=schema, schema_in_prompt=True)
        return from_reply(chat, await context.answer(request))


def _mappings(holder: LocatedDict, key: str) -> list[LocatedDict]:
    entries = holder.get(key)
    found = entries if isinstance(entries, list) else []
    return [entry for entry in found if isinstance(entry, LocatedDict)]


def _entries(pipeline: LocatedDict, above: tuple[Path, ...] = ()) -> Iterator[LocatedDict]:
    """A pipeline's stages, those of included files first."""
    for include in _mappings(pipeline, "include"):
        path = beside(str(include.get("local", "")), include.where)
        if path in above:
            raise SuiteError(f"{path.name} includes itself", "break the circle", include.where)
        yield from _entries(read_mapping(path, include.where), (*above, path))
    yield from _mappings(pipeline, "stages")


def _find_stage(pipeline: LocatedDict, name: str) -> LocatedDict:
    entries = {
        str(entry.get("id") or Path(str(entry.get("uses"))).stem.removesuffix(".stage")): entry
        for entry in _entries(pipeline)
    }
    if name not in entries:
        raise SuiteError(
            f'{pipeline.where.path.name} has no stage "{name}"', suggest(name, entries)
        )
    entry = entries[name]
    if "uses" in entry:
        return read_mapping(beside(str(entry["uses"]), entry.where), entry.places["uses"])
    return entry


def _schema(stage: LocatedDict, paths: tuple[str, ...], pipeline: LocatedDict) -> JsonSchema | None:
    for path in paths:
        if (schema := DataPath.parse(path).find(stage)) is not None:
            where = getattr(schema, "where", stage.where)
            return JsonSchema(_inlined(schema, pipeline.get("schemas") or {}, ()), where)
    return None


def _inlined(schema: Any, named: dict[str, Any], above: tuple[str, ...]) -> Any:
    """Put the pipeline's named schemas in place, since no provider could look them up."""
    if isinstance(schema, list):
        return [_inlined(item, named, above) for item in schema]
    if not isinstance(schema, LocatedDict):
        return schema
    if not str(schema.get("$ref")).startswith(_NAMED_SCHEMA):
        return {key: _inlined(value, named, above) for key, value in schema.items()}
    name = schema["$ref"].removeprefix(_NAMED_SCHEMA)
    if name in above:
        raise SuiteError(f'schema "{name}" holds itself', "break the circle", schema.where)
    if name not in named:
        fix = suggest(name, named, 'add it under "schemas" in the pipeline')
        raise SuiteError(f'there is no schema "{name}"', fix, schema.where)
    return _inlined(named[name], named, (*above, name))


class MessageTemplate(Options):
    role: Literal["system", "user", "assistant"]
    content: TemplateText


def _read_messages(value: Any, where: Location) -> list[MessageTemplate] | Template:
    if isinstance(value, str):
        return read_template(value, where)
    if not isinstance(value, list):
        raise ValueError('it should be a list, or a template such as "{{ input }}"')
    return [parse(MessageTemplate, item, place(value, at, where)) for at, item in enumerate(value)]


Messages = Annotated[
    list[MessageTemplate] | Template,
    PlainValidator(reader(_read_messages).func, json_schema_input_type=list[MessageTemplate] | str),
]


class PromptTarget(BuiltinTarget):
    """One chat call, from templates."""

    model: Model | None = None
    system: TemplateText | None = None
    prompt: TemplateText | None = None
    messages: Messages | None = None
    attachments: Templates = Field(default_factory=list)
    params: Params = Field(default_factory=dict)
    output_schema: Schema | None = None

    _model: ModelSpec = PrivateAttr()
    _parts: list[tuple[str, Template]] = PrivateAttr()

    def prepare(self, preparation: Preparation) -> None:
        if self.prompt is not None and self.messages is not None:
            raise SuiteError('"prompt" and "messages" are both given', "keep one of them")
        written = self.messages if isinstance(self.messages, list) else []
        has_user = isinstance(self.messages, Template) or any(m.role == "user" for m in written)
        if self.prompt is None and not has_user:
            raise SuiteError("the target has no user message", 'add prompt: "{{ input }}"')
        self._model = preparation.choose_model(self.model)
        self._model.check_client(self.params)
        parts = [("system", self.system), ("user", self.prompt)]
        parts += [(message.role, message.content) for message in written]
        self._parts = [(role, preparation.prompt_template(text)) for role, text in parts if text]

    def check(self, case: Case, preparation: Preparation) -> None:
        self._chat(case)
        if self.prompt and any(case.id == first.id for first in preparation.suite.cases[:1]):
            self._warn_if_chat(self.prompt, case, preparation)
        for path in self._attached(case):
            with errors_at(case.where):
                media_type(path)

    def _warn_if_chat(self, prompt: Template, case: Case, preparation: Preparation) -> None:
        if is_openai_chat(prompt.value(case.input)):
            problem = "the prompt gives a chat, which is sent as JSON text in one message"
            fix = 'to send it as a chat, write "messages" in place of "prompt"'
            preparation.warnings.append(SuiteError(problem, fix, prompt.where))

    def shows_whole_prompt(self) -> bool:
        return True

    def input_schema(self) -> dict[str, Any] | None:
        names = sorted({name for _, text in self._parts for name in text.names})
        if "input" in names or not names or isinstance(self.messages, Template):
            return None
        return object_schema({name: {"type": "string"} for name in names})

    def answer_schema(self) -> JsonSchema | None:
        return self.output_schema

    def _chat(self, case: Case) -> list[dict[str, Any]]:
        chat = [{"role": role, "content": text.render(case.input)} for role, text in self._parts]
        if not isinstance(self.messages, Template):
            return chat
        with errors_at(case.where):
            given = read_chat(self.messages.value(case.input))
        if given[-1]["role"] == "assistant":
            problem = "the chat ends with the assistant's answer, which the model would be shown"
            fix = 'leave it out, as in messages: "{{ input[:-1] }}"'
            raise SuiteError(problem, fix, case.where)
        if not any(message["role"] == "user" for message in given):
            raise SuiteError("the chat has no user message", "add one", case.where)
        return [*(message for message in chat if message["content"]), *given]

    def _attached(self, case: Case) -> list[Path]:
        names = [name for each in self.attachments for name in listed(each.value(case.input))]
        if wrong := [name for name in names if name and not isinstance(name, str)]:
            raise SuiteError(f"{show(wrong[0])} is not a path", "attach files by their paths")
        where = case.where or Location(Path.cwd() / "<python>")
        return [beside(name.strip(), where) for name in names if name and name.strip()]

    async def run(self, case: Case, context: Context) -> Output:
        parts = [message_part(path) for path in self._attached(case)]
        chat = _with_parts(self._chat(case), parts)
        schema = self.output_schema.data if self.output_schema else None
        request = Request(self._model, chat, self.params, schema=schema)
        return from_reply(request.messages, await context.answer(request))


def _with_parts(chat: list[dict[str, Any]], parts: list[Any]) -> list[dict[str, Any]]:
    """Add attachments to the last user message."""
    if parts:
        last = next(entry for entry in reversed(chat) if entry["role"] == "user")
        if not isinstance(last["content"], list):
            last["content"] = [{"type": "text", "text": last["content"]}]
        last["content"] = [*last["content"], *parts]
    return chat
