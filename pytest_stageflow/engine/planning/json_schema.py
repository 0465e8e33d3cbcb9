"""The JSON Schema of a suite, made from the models that read one."""

import json
from collections.abc import Mapping
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from pytest_stageflow.capture.options import CaptureOptions
from pytest_stageflow.core.cases import Case
from pytest_stageflow.engine.planning.registry import Registry
from pytest_stageflow.suite.datasets import Source
from pytest_stageflow.suite.rules import Rule
from pytest_stageflow.suite.spec import SuiteSpec
from pytest_stageflow.targets.agent.tools import ToolSet


class _Lenient(GenerateJsonSchema):
    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> dict[str, Any]:
        return {}  # a user's grader may have a field of any type


def suite_schema(registry: Registry) -> dict[str, Any]:
    """The schema for editors, with a branch for each grader type and target kind."""
    models: list[Any] = [SuiteSpec, Case, Source, Rule]
    # pydantic 2.10 does not define a model that only a validator's input type names.
    models += [CaptureOptions, ToolSet]
    models += [*registry.graders.values(), *registry.targets.values()]
    found, schema = models_json_schema(
        [(model, "validation") for model in dict.fromkeys(models)], schema_generator=_Lenient
    )
    links: dict[Any, Any] = {model: link for (model, _), link in found.items()}
    parts = schema["$defs"]
    suite = parts.pop(links[SuiteSpec]["$ref"].rpartition("/")[2])
    case = parts[links[Case]["$ref"].rpartition("/")[2]]
    graders = {"type": "array", "items": _one_of(registry.graders, "type", links)}
    case["properties"] |= {"graders": graders, "id": {"type": ["string", "number"]}}
    del case["additionalProperties"]  # in a row with no input, other keys are input
    source = [{"type": "string"}, links[Source]]
    suite["properties"] |= {
        "target": _one_of(registry.targets, "kind", links),
        "dataset": {
            "anyOf": [*source, {"type": "array", "items": {"anyOf": [*source, links[Case]]}}]
        },
        "graders": graders,
        "variants": {"type": "object", "additionalProperties": {"type": ["object", "null"]}},
        "rules": {"anyOf": [{"type": "string"}, {"type": "array", "items": links[Rule]}]},
    }
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **suite,
        "title": "pytest-stageflow suite",
        "required": [],
        "if": {"not": {"required": ["extends"]}},
        "then": {"required": suite["required"]},
        "$defs": _used(parts, suite),
    }


def _one_of(types: Mapping[str, type], tag: str, links: Mapping[Any, Any]) -> dict[str, Any]:
    """The tag may be absent, since `extends` can supply it."""
    branches = [
        {"if": {"properties": {tag: {"const": name}}, "required": [tag]}, "then": links[model]}
        for name, model in types.items()
    ]
    return {"type": "object", "properties": {tag: {"enum": list(types)}}, "allOf": branches}


def _used(parts: dict[str, Any], suite: dict[str, Any]) -> dict[str, Any]:
    """Drop the definitions that nothing refers to, such as classes that texts are parsed into."""
    text = json.dumps([parts, suite])
    used = {name: part for name, part in parts.items() if f'"#/$defs/{name}"' in text}
    return used if len(used) == len(parts) else _used(used, suite)
