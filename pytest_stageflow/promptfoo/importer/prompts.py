"""A configuration's prompts, inline or in files."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pytest_stageflow.core.data import plain, show
from pytest_stageflow.core.errors import Location, SuiteError
from pytest_stageflow.promptfoo.importer.config import Config, entries, is_reference
from pytest_stageflow.promptfoo.importer.tables import read_table
from pytest_stageflow.promptfoo.runtime.scripts import script_file
from pytest_stageflow.readers.files import is_file, read_text
from pytest_stageflow.readers.yaml_reader import read_yaml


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
