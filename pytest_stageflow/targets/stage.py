"""`kind: stage`: one chat call, from a stage of a Stageflow pipeline."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import PrivateAttr

from pytest_stageflow.calls.senders.structured import schema_instruction
from pytest_stageflow.calls.types import Request
from pytest_stageflow.core.cases import Case
from pytest_stageflow.core.data import LocatedDict, place
from pytest_stageflow.core.errors import Location, SuiteError, suggest
from pytest_stageflow.core.output import Output
from pytest_stageflow.matching.paths import DataPath
from pytest_stageflow.matching.schemas import JsonSchema
from pytest_stageflow.readers.yaml_reader import read_mapping
from pytest_stageflow.suite.fields import File, beside
from pytest_stageflow.suite.loading import foreign_model
from pytest_stageflow.suite.preparation import Preparation
from pytest_stageflow.suite.spec import Model, ModelSpec
from pytest_stageflow.targets.base import BuiltinTarget
from pytest_stageflow.targets.context import Context
from pytest_stageflow.targets.replies import from_reply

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
