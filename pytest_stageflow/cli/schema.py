"""`stageflow-eval schema`: the JSON Schema of a suite, for editors."""

import argparse
import json
from collections.abc import Mapping
from typing import Any


def add_to(commands: Any) -> None:
    commands.add_parser("schema", help="print the JSON Schema of a suite").set_defaults(run=run)


def run(_: argparse.Namespace) -> int:
    print(json.dumps(suite_schema(), indent=2))
    return 0


def suite_schema() -> dict[str, Any]:
    from pydantic.json_schema import models_json_schema

    from pytest_stageflow.graders.builtin import pytest_stageflow_graders
    from pytest_stageflow.suite.cases import Case
    from pytest_stageflow.suite.datasets import Source
    from pytest_stageflow.suite.spec import SuiteSpec
    from pytest_stageflow.targets.builtin import pytest_stageflow_targets

    graders, targets = pytest_stageflow_graders(), pytest_stageflow_targets()
    models: list[Any] = [SuiteSpec, Case, Source, *graders.values(), *targets.values()]
    _, schema = models_json_schema([(model, "validation") for model in models])
    parts = schema["$defs"]
    suite = parts.pop("SuiteSpec")
    grader_list = {"type": "array", "items": _one_of(graders, "type")}
    parts["Case"]["properties"]["graders"] = grader_list
    parts["Case"]["properties"]["id"] = {"type": ["string", "number"]}
    del parts["Case"]["additionalProperties"]  # in a row with no input, other keys are input
    source = [{"type": "string"}, _reference(Source)]
    cases = {"type": "array", "items": {"anyOf": [*source, _reference(Case)]}}
    suite["properties"] |= {
        "target": _one_of(targets, "kind"),
        "dataset": {"anyOf": [*source, cases]},
        "graders": grader_list,
    }
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **suite,
        "title": "pytest-stageflow suite",
        "required": [],
        "if": {"not": {"required": ["extends"]}},
        "then": {"required": suite["required"]},
        "$defs": parts,
    }


def _reference(model: type) -> dict[str, str]:
    return {"$ref": f"#/$defs/{model.__name__}"}


def _one_of(types: Mapping[str, type], tag: str) -> dict[str, Any]:
    """The tag may be absent, since `extends` can supply it."""
    branches = [
        {"if": {"properties": {tag: {"const": name}}, "required": [tag]}, "then": _reference(model)}
        for name, model in types.items()
    ]
    return {"type": "object", "properties": {tag: {"enum": list(types)}}, "allOf": branches}
