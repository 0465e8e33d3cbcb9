"""Whatever stands in one place of a configuration, the import ends in suites or in a message."""

import copy
import json

import pytest

from pytest_stageflow.core.errors import SuiteError
from pytest_stageflow.importers.drafts import as_yaml
from pytest_stageflow.promptfoo.importer.suites import import_config

HTTP = {"url": "http://127.0.0.1:9/?a=b", "method": "POST", "headers": {"a": "b"}, "body": {"q": 1}}
TOOLS = {"tools": [{"name": "f", "parameters": {"type": "object"}}], "tool_choice": "auto"}
ASSERTIONS = [
    {"type": "contains-any", "value": ["a"], "weight": 2, "metric": "m", "transform": "output"},
    {"type": "assert-set", "threshold": 0.5, "assert": [{"type": "equals", "value": "a"}]},
    {"type": "is-json", "value": {"type": "object"}},
    {"type": "word-count", "value": {"min": 1}},
    {"type": "javascript", "value": "true", "threshold": 1},
    {"type": "similar", "value": "a", "provider": "openai:embedding:e"},
    {"type": "llm-rubric", "value": "a", "rubricPrompt": [{"role": "user", "content": "b"}]},
    {"type": "is-valid-openai-tools-call"},
]
OPTIONS = {"prefix": "a", "transform": "output", "transformVars": "vars", "provider": "openai:j"}
BASE = {"prompts": ["{{a}}"], "providers": ["echo"], "tests": [{"vars": {"a": "b"}}]}
PARTS = [
    {"prompts": [{"raw": "{{a}}", "label": "p", "config": {}}], "description": "d"},
    {"providers": [{"id": "http", "config": HTTP, "label": "h", "prompts": ["*"]}]},
    {"providers": [{"id": "openai:m", "config": TOOLS, "transform": "output"}]},
    {"tests": [{"vars": {"a": ["b"]}, "options": OPTIONS, "threshold": 1, "metadata": {}}]},
    {"scenarios": [{"config": [{}], "tests": [{}]}], "evaluateOptions": {"repeat": 2}},
    *({"defaultTest": {"assert": [assertion]}} for assertion in ASSERTIONS),
]
ODD = [None, True, -1, "", "{{", "{{ 1 + }}", "file://gone.yaml", [], [[7]], {"$ref": "#/a"}]


def places(value, path=()):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield (*path, key)
            yield from places(value[key], (*path, key))


@pytest.mark.parametrize("part", PARTS, ids=lambda part: json.dumps(part)[:60])
def test_no_odd_value_crashes_the_import(tmp_path, part):
    file = tmp_path / "promptfooconfig.json"
    for *parents, last in places(part):
        for odd in ODD:
            holder = config = copy.deepcopy(BASE | part)
            for step in parents:
                holder = holder[step]
            holder[last] = odd
            file.write_text(json.dumps(config))
            try:
                drafts = import_config(file, None, "openai/j", "openai/e")
            except SuiteError:
                assert last == "providers", config
                continue
            assert all(as_yaml(draft.keys) for draft in drafts)
            assert all(loss.where and loss.where.line for loss in drafts[0].losses), config
