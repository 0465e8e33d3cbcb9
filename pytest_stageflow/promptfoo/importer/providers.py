"""Prompts and providers, and the target that each pair of them makes."""

import json
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Any

from pytest_stageflow.core.data import plain, show
from pytest_stageflow.core.errors import Location, SuiteError, errors_at
from pytest_stageflow.importers.drafts import Keys, lost_text
from pytest_stageflow.promptfoo import builtin as promptfoo_targets
from pytest_stageflow.promptfoo.importer.config import Config, entries, is_reference
from pytest_stageflow.promptfoo.importer.models import (
    as_sent,
    calls_as_given_by,
    is_hosted,
    model_of,
    params_of,
)
from pytest_stageflow.promptfoo.importer.nunjucks import filled, translated
from pytest_stageflow.promptfoo.importer.services import (
    llama_settings,
    service_target,
    with_variables,
)
from pytest_stageflow.promptfoo.importer.tables import read_table
from pytest_stageflow.promptfoo.runtime.scripts import script_file
from pytest_stageflow.promptfoo.runtime.target import chat_in, command_of
from pytest_stageflow.readers.files import is_file, read_text
from pytest_stageflow.readers.yaml_reader import read_yaml
from pytest_stageflow.targets import builtin as builtin_targets


@dataclass
class Prompt:
    """One prompt. It has a `template`, which is text or data, a `function`, or a `loss`."""

    where: Location
    template: Any = None
    function: str | None = None
    loss: SuiteError | None = None
    label: str = ""
    names: tuple[str, ...] = ()  # by which a provider or a test may choose it
    file: Path | None = None  # if it is all that this file holds
    config: dict[str, Any] = field(default_factory=dict)


def read_prompts(config: Config) -> list[Prompt]:
    given, where = config.keys.get("prompts") or "{{prompt}}", config.place_of("prompts")
    if isinstance(given, dict):
        given = [{"raw": raw, "label": label} for raw, label in given.items()]
    prompts = []
    for here, entry in entries(given, where):
        keys = entry if isinstance(entry, dict) else {"raw": entry}
        names = tuple(str(keys[key]) for key in ("label", "id", "raw") if keys.get(key))
        try:
            settings = config.all_loaded(keys.get("config") or {})
            if not isinstance(settings, dict):
                raise SuiteError("a prompt's config must be a mapping")
            found = list(_prompts(config, keys.get("raw") or keys.get("id"), here))
            if not found:
                raise SuiteError("there is no prompt in the file", "write one")
        except SuiteError as error:
            found, settings = [Prompt(here, loss=config.lose(error, here))], {}
        for prompt in found:
            label = str(keys.get("label") or prompt.label)
            prompts.append(replace(prompt, label=label, names=(label, *names), config=settings))
    return prompts


def _prompts(config: Config, raw: Any, where: Location) -> Iterator[Prompt]:
    if not isinstance(raw, str):
        raise SuiteError(f"{show(raw, 60)} is not a prompt", "write text, or file://PATH")
    if re.match(r"(portkey|langfuse|helicone)://|exec:", raw):
        raise SuiteError(f"the prompt {raw} is not fetched", "save it in a file")
    is_bare_path = re.fullmatch(r"[^\s{]+\.\w+(:[\w.]+)?", raw)
    if not is_reference(raw) and not is_bare_path:
        yield Prompt(where, _data_or_text(config, raw))
    elif named := script_file(raw):
        for path in config.files(named[0]):
            if path.suffix == ".py" and not named[1]:
                raise SuiteError("a Python prompt must name its function", "write FILE.py:NAME")
            function = config.script(f"{path}:{named[1]}" if named[1] else str(path))
            yield Prompt(where, function=function, label=named[1] or path.stem)
    elif is_reference(raw) or "*" in raw or is_file(config.path.parent / raw):
        for path in config.files(raw):
            yield from _in_file(config, path)
    else:
        yield Prompt(where, raw)


def _in_file(config: Config, path: Path) -> Iterator[Prompt]:
    suffix, text, where = path.suffix.lower(), read_text(path), Location(path, 1)
    if suffix == ".txt":
        parts = [part.strip() for part in re.split(r"(?m)^[ \t]*---[ \t]*$", text)]
    elif suffix == ".jsonl":
        parts = text.split("\n")
    elif suffix == ".csv" and "," in text:
        for line, row in read_table(path):
            if raw := row.get("prompt", "").strip():
                yield Prompt(line, raw, label=row.get("label", "").strip())
        return
    elif suffix == ".csv":
        parts = [line for line in text.split("\n") if line.strip().lower() != "prompt"]
    elif suffix in (".yaml", ".yml"):
        try:
            data = read_yaml(path)
        except SuiteError:
            data = text  # it may be YAML only once it is rendered
        yield Prompt(where, plain(config.all_loaded(data)), label=path.stem)
        return
    else:
        parts = [text]
    parts = [part for part in parts if part.strip()]
    for part in parts:
        here = Location(path, text.count("\n", 0, text.find(part)) + 1)
        whole: dict[str, Any] = {"label": path.stem, "file": path} if len(parts) == 1 else {}
        yield Prompt(here, _data_or_text(config, part), **whole)


def _data_or_text(config: Config, text: str) -> Any:
    """In a prompt that is JSON, each string is a template, so no value can break the JSON."""
    try:
        data = json.loads(text)
    except (ValueError, RecursionError):
        return str(text)
    return config.all_loaded(data) if isinstance(data, list | dict) else str(text)


Inputs = Sequence[dict[str, Any]]

_PARSED = "try { return JSON.parse(output) }\ncatch { return output }"


@dataclass
class Provider:
    where: Location
    id: str = ""
    label: str = ""
    config: dict[str, Any] = field(default_factory=dict)
    prompts: list[str] | None = None
    transform: Any = None
    loss: SuiteError | None = None

    @property
    def name(self) -> str:
        """A short name for a variant."""
        if self.label:
            return self.label
        if is_hosted(self.id):
            return re.sub(r"^[\w-]+:((chat|completion|messages|responses):)?", "", self.id)
        named = script_file(self.id)
        if named and not self.id.startswith("exec:"):
            return named[1] or PurePosixPath(named[0]).stem
        return self.id.partition(":")[0] or "provider"


@dataclass
class Variant:
    """A prompt and a provider. `transforms` are applied to its output before any grader."""

    name: str
    target: Keys
    transforms: list[Any] = field(default_factory=list)
    # Transforms that make a difference only to a user's code, which may be given data.
    for_code: list[str] = field(default_factory=list)
    templates: list[Any] = field(default_factory=list)  # its target's, also if left in a file


def is_chosen(names: Sequence[str], wanted: Sequence[str] | None) -> bool:
    """Whether one of the names is in a list of labels, which may be globs or groups."""
    if wanted is None:
        return True
    return any(
        name == each or name.startswith(f"{each}:") or fnmatchcase(name, each)
        for name in names
        for each in map(str, wanted)
    )


def read_providers(config: Config, given: Any, where: Location) -> Iterator[Provider]:
    for here, entry in entries(given, where):
        try:
            listed = config.listed_in(entry, here)
            yield from [read_provider(config, each, line) for line, each in listed]
        except SuiteError as error:
            yield Provider(here, loss=error.at(here))


def read_provider(config: Config, entry: Any, where: Location) -> Provider:
    keys = {"id": entry} if isinstance(entry, str) else entry
    if isinstance(keys, dict) and "id" not in keys and len(keys) == 1:
        ((name, options),) = keys.items()
        if isinstance(options, dict):
            keys = {"label": options.get("id"), **options, "id": name}
    if not isinstance(keys, dict) or not isinstance(keys.get("id"), str):
        raise SuiteError("this is not a provider", "give it an id")
    settings = config.all_loaded(keys.get("config") or {})
    if not isinstance(settings, dict):
        raise SuiteError(f"config cannot be {show(settings, 40)}", "write a mapping")
    if keys.get("delay"):
        config.note("delay is left out", where, "lower defaults.concurrency instead")
    if keys.get("env"):
        config.note("env is left out, so export its variables", where)
    prompts = [str(each) for _, each in entries(keys.get("prompts"), where)] or None
    label = str(keys.get("label") or "")
    return Provider(where, str(keys["id"]), label, settings, prompts, keys.get("transform"))


def erring_variant(loss: SuiteError) -> Variant:
    return Variant("none", {"kind": "promptfoo", "error": lost_text(loss)})


def make_variant(config: Config, provider: Provider, prompt: Prompt, inputs: Inputs) -> Variant:
    """Raises SuiteError, with the place of the provider or the prompt, if it cannot be made."""
    if loss := provider.loss or prompt.loss:
        raise loss
    variant = Variant("", {})
    with errors_at(prompt.where):
        template = translated(prompt.template, inputs)
    asks = {"prompt_function": prompt.function} if prompt.function else {"prompt": template}
    settings, where = provider.config | prompt.config, provider.where
    with errors_at(where):
        if is_hosted(provider.id):
            _call_model(config, variant, replace(provider, config=settings), asks, inputs)
        elif re.match(r"(https?|llama)(:|$)", provider.id):
            if provider.id.startswith("llama"):
                settings = llama_settings(settings)
                config.note("LLAMA_BASE_URL is not read", where, "write the address in url")
            if prompt.function:
                raise SuiteError("an http target cannot call a prompt's function")
            target, variant.transforms = service_target(
                provider.id, settings, prompt.template, config, where
            )
            variant.target = target | {"body": translated(target["body"], inputs)}
        else:
            variant.target = {"kind": "promptfoo", "provider": _own_provider(config, provider.id)}
            variant.target |= asks
            if settings:
                variant.target["config"] = _without_secrets("", plain(settings), config, where)
        parts = ("system", "prompt", "messages", "body")
        variant.templates = [variant.target[key] for key in parts if key in variant.target]
        _leave_in_file(config, variant.target, prompt)
        kinds = builtin_targets.pytest_stageflow_targets()
        kinds |= promptfoo_targets.pytest_stageflow_targets()
        config.validate(kinds, "kind", variant.target)
    if provider.transform:
        variant.transforms.append(provider.transform)
    return variant


def _call_model(
    config: Config, variant: Variant, given: Provider, asks: Keys, inputs: Inputs
) -> None:
    provider, settings, where = given.id, given.config, given.where
    model = model_of(provider, settings, config, where)
    params = params_of(provider, as_sent(provider, settings, config, where), config, where)
    system = translated(params.pop("system", None), inputs)
    _refuse_media_as_text(config, system, inputs)
    _refuse_media_as_text(config, asks.get("prompt"), inputs)
    if "prompt_function" in asks and any(map(config.media_in, inputs)):
        fix = "have it return the file in an image_url part, or it is sent as text"
        config.note("a prompt's function is given a variable's file in base64", where, fix)
    messages = _messages(asks.get("prompt"), inputs)
    if messages is None and system is not None:
        raise SuiteError("a system message cannot be added to this prompt", "put it in the prompt")
    if messages is None:
        variant.target = {"kind": "promptfoo", "model": model, **asks}
    else:
        if system is not None:
            messages.insert(0, {"role": "system", "content": system})
        roles = [message["role"] for message in messages]
        variant.target = {"kind": "prompt", "model": model}
        if roles in (["user"], ["system", "user"]):
            keys = ("system", "prompt")[-len(roles) :]
            variant.target |= dict(zip(keys, (each["content"] for each in messages), strict=True))
        else:
            variant.target["messages"] = messages
    if params:
        variant.target["params"] = params
    if "tools" in params:
        variant.transforms.append(calls_as_given_by(provider, settings))
    form = params.get("response_format")
    if isinstance(form, dict) and form.get("type") == "json_schema":
        variant.for_code.append(_PARSED)


def _refuse_media_as_text(config: Config, template: Any, inputs: Inputs) -> None:
    """Only in the parts of OpenAI's chat API does a file reach every model as a file."""
    for variables in inputs:
        if not (media := config.media_in(variables)):
            continue
        try:
            prompt = filled(template, variables)
        except SuiteError:
            continue  # such a test is set apart later
        chat = (chat_in(prompt) or prompt) if isinstance(prompt, str) else prompt
        rest = json.dumps(_without_file_parts(chat))
        if any(data in rest for data in media):
            problem = "a variable's image, sound or video would be sent as text"
            raise SuiteError(problem, "give it in an image_url part, or in a target's attachments")


def _without_file_parts(data: Any) -> Any:
    if isinstance(data, list):
        return [_without_file_parts(item) for item in data]
    if not isinstance(data, dict):
        return data
    if data.get("type") in ("image_url", "input_audio", "file"):
        return None
    return {key: _without_file_parts(value) for key, value in data.items()}


def _messages(template: Any, inputs: Inputs) -> list[Keys] | None:
    """The prompt as messages of text, unless only a trial can tell what they are."""
    if isinstance(template, str):
        if not template.strip():
            raise SuiteError("the prompt is empty", "write one")
        for variables in inputs:
            with suppress(SuiteError):
                if chat_in(filled(template, variables)):
                    return None
        return [{"role": "user", "content": template}]
    if not isinstance(template, list) or not all(map(_is_plain_message, template)):
        return None
    return list(template) if any(each["role"] == "user" for each in template) else None


def _is_plain_message(message: Any) -> bool:
    if not isinstance(message, dict) or message.keys() != {"role", "content"}:
        return False
    is_known = message["role"] in ("system", "user", "assistant")
    return is_known and isinstance(message["content"], str)


def _leave_in_file(config: Config, target: Keys, prompt: Prompt) -> None:
    """To a model, the line break that ends the file makes no difference that matters."""
    text = target.get("prompt") if "model" in target else None
    if prompt.file and isinstance(text, str) and text.strip() == read_text(prompt.file).strip():
        target["prompt"] = {"file": config.relative(prompt.file)}


def _own_provider(config: Config, provider: str) -> str:
    if provider == "echo":
        return provider
    if provider.startswith("exec:"):
        words = command_of(provider)
        if config.output != config.path.parent:
            # A command runs in the suite's folder, so a path in it must start there.
            for index, word in enumerate(words):
                if is_file(path := config.path.parent / word):
                    words[index] = f"./{config.relative(path)}"
        return f"exec:{shlex.join(words)}"
    if provider.startswith(("file://", "python:")):
        return config.script(provider.removeprefix("python:"))
    fix = "write a python target that calls it"
    name = provider.partition("://")[0]  # the rest of a URL may hold a key
    raise SuiteError(f"the provider {name} has no counterpart", fix)


def _without_secrets(name: str, value: Any, config: Config, where: Location) -> Any:
    if isinstance(value, dict):
        return {key: _without_secrets(key, item, config, where) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_secrets(name, item, config, where) for item in value]
    return with_variables(name, value, config, where) if isinstance(value, str) else value
