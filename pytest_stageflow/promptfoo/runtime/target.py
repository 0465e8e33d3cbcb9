"""`kind: promptfoo`: a provider or a prompt that was written for promptfoo."""

import json
import re
import shlex
from functools import lru_cache, partial
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import Field, PrivateAttr, WithJsonSchema

from pytest_stageflow.calls.types import Request
from pytest_stageflow.core import clock
from pytest_stageflow.core.cases import Case
from pytest_stageflow.core.data import clip, each_text, plain, show
from pytest_stageflow.core.errors import Location, SuiteError, TrialError
from pytest_stageflow.core.limits import FILE_BYTES
from pytest_stageflow.core.options import Data
from pytest_stageflow.core.output import Message, Output, Usage
from pytest_stageflow.promptfoo.runtime.scripts import Script
from pytest_stageflow.scheduling.protocol import Outcome
from pytest_stageflow.suite.fields import Params, PromptText, read_template, reader
from pytest_stageflow.suite.loading import Preparation
from pytest_stageflow.suite.spec import Model, ModelSpec
from pytest_stageflow.suite.templates import Template
from pytest_stageflow.targets.base import BuiltinTarget
from pytest_stageflow.targets.context import Context
from pytest_stageflow.targets.conversations import timed
from pytest_stageflow.targets.prompt import from_reply
from pytest_stageflow.targets.values import ValueOutput, compact
from pytest_stageflow.targets.variables import expanded_setting
from pytest_stageflow.workspace.processes import run_program, users_environment

_COLOUR = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")


def chat_in(prompt: str) -> list[dict[str, Any]] | None:
    """The messages of a prompt that is a chat, in JSON or in YAML."""
    try:
        is_yaml = prompt.lstrip().startswith("- role:")
        data = yaml.safe_load(prompt) if is_yaml else json.loads(prompt)
    except (ValueError, RecursionError, yaml.YAMLError):
        return None
    if not isinstance(data, list) or not data:
        return None
    return data if all(isinstance(item, dict) and "role" in item for item in data) else None


def command_of(provider: str) -> list[str]:
    try:
        return shlex.split(provider.removeprefix("exec:"))
    except ValueError:
        raise SuiteError("a quote in the command is not closed", "close it") from None


_template = lru_cache(maxsize=256)(Template)


def _prompt(value: Any, where: Location) -> Any:
    """A template, or data such as a chat, in which each text is one."""
    is_file = isinstance(value, dict) and list(value) == ["file"]
    return read_template(value, where) if isinstance(value, str) or is_file else plain(value)


class PromptfooTarget(BuiltinTarget):
    """Makes a prompt, from a template or a function, and gives it to a provider or a model."""

    prompt: Annotated[Any, reader(_prompt), WithJsonSchema({})] = None
    prompt_function: PromptText | None = None
    provider: PromptText | None = None
    config: Data = None
    model: Model | None = None
    params: Params = Field(default_factory=dict)
    error: str | None = None

    _model: ModelSpec = PrivateAttr()
    _prompt_script: Script | None = PrivateAttr(None)
    _provider_script: Script | None = PrivateAttr(None)

    def prepare(self, preparation: Preparation) -> None:
        if self.error is not None:
            return
        if (self.prompt is None) == (self.prompt_function is None):
            raise SuiteError('the target needs "prompt" or "prompt_function"', "give one of them")
        if self.prompt_function is not None:
            self._prompt_script = self._script(self.prompt_function, "")
        if self.provider is None:
            self._model = preparation.choose_model(self.model)
            self._model.check_client(self.params)
        elif self.model is not None:
            raise SuiteError('"provider" and "model" are both given', "keep one of them")
        elif self.provider.startswith("exec:"):
            command_of(self.provider)
        elif self.provider != "echo":
            self._provider_script = self._script(self.provider, "call_api")

    def _script(self, source: str, function: str) -> Script:
        if not source.startswith("file://"):
            raise SuiteError(f"{show(source)} is not known here", "write file://PATH")
        return Script(source, "python", function)

    def check(self, case: Case, preparation: Preparation) -> None:
        self._rendered(case)

    def runs_user_code(self) -> bool:
        return self.prompt_function is not None or self.provider is not None

    def _rendered(self, case: Case) -> str:
        if isinstance(self.prompt, Template):
            return self.prompt.render(case.input)
        where = self.where or case.where or Location(Path.cwd())
        return _as_prompt(
            each_text(self.prompt, lambda text: _template(text, where).render(case.input))
        )

    async def _made_prompt(self, case: Case, context: Context) -> tuple[str, dict[str, Any]]:
        """The prompt, and the settings that a prompt's function asks for."""
        if self._prompt_script is None:
            return self._rendered(case), {}
        name = self.provider or self._model.name.replace("/", ":", 1)
        about = {"vars": case.input, "provider": {"id": name, "label": context.suite.variant}}
        made = await self._prompt_script.call(context, about)
        settings: dict[str, Any] = {}
        if isinstance(made, dict) and "prompt" in made:
            made, settings = made["prompt"], made.get("config") or {}
        if not isinstance(made, str | list | dict):
            raise TrialError(f"the prompt's function returned {show(made)}, which is no prompt")
        # What the function returns is a template in its turn.
        where = self._prompt_script.where
        return _as_prompt(each_text(made, lambda text: _leniently(text, where, case))), settings

    async def run(self, case: Case, context: Context) -> Output:
        if self.error is not None:
            raise TrialError(self.error)
        prompt, settings = await self._made_prompt(case, context)
        if self.provider is None:
            chat = chat_in(prompt) or [{"role": "user", "content": prompt}]
            request = Request(self._model, chat, self.params | settings)
            return from_reply(chat, await context.answer(request))
        async with context.client.slot(context.account, billing="unknown") as slot:
            started = clock.monotonic()
            output = _output_of(await self._ask(prompt, settings, case, context), prompt)
            slot.outcome = Outcome("answered", output.usage.cost_usd or 0.0)
        context.account.cost_usd += slot.outcome.cost_usd
        return timed(output, started)

    async def _ask(self, prompt: str, settings: Any, case: Case, context: Context) -> Any:
        if self.provider == "echo":
            return {"output": prompt, "cost": 0}
        folder = getattr(self.provider, "where", context.suite.where).path.parent
        expand = partial(expanded_setting, secrets=context.client.secrets)
        config = each_text(self.config or {}, expand) | settings | {"basePath": str(folder)}
        options = {"id": self.provider, "config": config}
        test = {"vars": case.input, "description": case.title, "metadata": case.metadata or {}}
        about = {"vars": case.input, "prompt": {"raw": prompt, "label": prompt}, "test": test}
        script = self._provider_script
        if script is not None and script.language == "python":
            return await script.call(context, prompt, options, about)
        if script is not None:
            return await script.call(context, prompt, about, options=options)
        ended = await run_program(
            [*command_of(str(self.provider)), prompt, compact(options), compact(about)],
            folder=folder,
            environment=users_environment(),
            seconds=context.seconds,
            limit=FILE_BYTES,
        )
        if ended.code is None:
            return {"error": f"no answer came in {context.seconds:g} s"}
        if ended.code != 0:
            return {"error": f"exit status {ended.code}: {clip(ended.stderr.strip(), 500)}"}
        return {"output": _COLOUR.sub("", ended.stdout.strip())}


def _as_prompt(made: Any) -> str:
    return made if isinstance(made, str) else json.dumps(made, ensure_ascii=False, indent=2)


def _leniently(text: str, where: Location, case: Case) -> str:
    """A name that the case lacks is the empty text, as it is in promptfoo."""
    given = case.input if isinstance(case.input, dict) else {}
    if "input" in given:  # here that name is the whole input's
        text = "{% set input = input.input %}" + text
    template = Template(text, where)
    return template.render(dict.fromkeys(template.names, "") | given)


def _output_of(response: Any, prompt: str) -> Output:
    if not isinstance(response, dict) or not {"output", "error"} & response.keys():
        fix = 'return a mapping with "output" or "error"'
        raise TrialError(f"the provider returned {show(response)}\n  fix: {fix}")
    if response.get("error") or response.get("output") is None:
        raise TrialError(f"the provider failed: {response.get('error') or 'it gave no output'}")
    tokens = response.get("tokenUsage") or {}
    usage = Usage(
        tokens_in=tokens.get("prompt") or 0,
        tokens_out=tokens.get("completion") or 0,
        cost_usd=response.get("cost"),
    )
    return ValueOutput.of(
        response["output"],
        response.get("metadata"),
        messages=[Message(role="user", text=prompt)],
        usage=usage,
        latency_ms=response.get("latencyMs"),
    )
