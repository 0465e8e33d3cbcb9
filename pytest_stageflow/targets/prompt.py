"""`kind: prompt`: one chat call."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, PlainValidator, PrivateAttr

from pytest_stageflow.calls.messages.reading import is_openai_chat
from pytest_stageflow.calls.types import Request
from pytest_stageflow.core.cases import Case
from pytest_stageflow.core.data import place, show
from pytest_stageflow.core.errors import Location, SuiteError
from pytest_stageflow.core.options import Options, listed, parse
from pytest_stageflow.core.output import Output
from pytest_stageflow.matching.schemas import JsonSchema, object_schema
from pytest_stageflow.suite.fields import (
    Params,
    Schema,
    Templates,
    TemplateText,
    beside,
    read_template,
    reader,
)
from pytest_stageflow.suite.preparation import Preparation
from pytest_stageflow.suite.spec import Model, ModelSpec
from pytest_stageflow.suite.templates import Template
from pytest_stageflow.targets.attachments import media_type, message_part
from pytest_stageflow.targets.base import BuiltinTarget
from pytest_stageflow.targets.chats import read_chat
from pytest_stageflow.targets.context import Context
from pytest_stageflow.targets.replies import from_reply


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
            try:
                media_type(path)
            except SuiteError as error:
                raise error.at(case.where) from None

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
        try:
            given = read_chat(self.messages.value(case.input))
        except SuiteError as error:
            raise error.at(case.where) from None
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
