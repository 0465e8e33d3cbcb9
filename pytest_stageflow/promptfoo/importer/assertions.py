"""Assertions as graders that give the same verdict, or else the reason why there is none."""

import csv
import io
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import yaml

from pytest_stageflow.core.data import plain, show
from pytest_stageflow.core.errors import Location, SuiteError
from pytest_stageflow.core.options import listed, parse
from pytest_stageflow.graders.builtin import pytest_stageflow_graders
from pytest_stageflow.graders.text import looks_like_list
from pytest_stageflow.importers.drafts import Keys, literal, stand_in
from pytest_stageflow.importers.patterns import from_javascript
from pytest_stageflow.promptfoo.importer import judges
from pytest_stageflow.promptfoo.importer.config import Config, entries, is_reference
from pytest_stageflow.promptfoo.importer.nunjucks import (
    as_javascript_text,
    rendered,
    value_template,
)
from pytest_stageflow.promptfoo.importer.providers import Variant
from pytest_stageflow.promptfoo.importer.tests import Assertion, Assertions, Test
from pytest_stageflow.promptfoo.runtime.scripts import Language, Script, script_file
from pytest_stageflow.readers.files import read_text

_DRAFT_7 = "http://json-schema.org/draft-07/schema#"
_DATE = r"\d{4}-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])"
_TIME = r"([01]\d|2[0-3]):[0-5]\d:([0-5]\d|60)(\.\d+)?([Zz]|[+-]\d\d(:?\d\d)?)"
# `format` is checked there and not here, so the usual ones become patterns.
_FORMATS = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}[Tt ]{_TIME}",
    "email": r"[\w!#$%&'*+/=?^`{|}~-]+(\.[\w!#$%&'*+/=?^`{|}~-]+)*@([A-Za-z0-9-]+\.)+[A-Za-z0-9-]+",
    "uri": r"[A-Za-z][A-Za-z0-9+.-]*:[!-~]+",
    "uuid": r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}",
}
_HOLD_DATA = ("const", "enum", "default", "examples")
_HOLD_NAMES = ("properties", "patternProperties", "$defs", "definitions")


def _carried_schema(schema: Any) -> Any:
    """A JSON Schema that accepts here what promptfoo's validator accepts."""
    draft_7_only: list[str] = []
    carried = _carried(schema, draft_7_only)
    if draft_7_only and isinstance(carried, dict):
        return {"$schema": _DRAFT_7, **carried}
    return carried


def _carried(schema: Any, draft_7_only: list[str]) -> Any:
    if isinstance(schema, list):
        return [_carried(item, draft_7_only) for item in schema]
    if not isinstance(schema, dict):
        return schema
    made: dict[str, Any] = {}
    for key, value in schema.items():
        if key in _HOLD_NAMES and isinstance(value, dict):
            made[key] = {name: _carried(part, draft_7_only) for name, part in value.items()}
        else:
            made[key] = value if key in _HOLD_DATA else _carried(value, draft_7_only)
    if isinstance(made.get("type"), str):
        made["type"] = made["type"].lower()  # Gemini's tools have it in capitals
    if "dependencies" in made or isinstance(made.get("items"), list):
        draft_7_only.append("keyword")
    if made.pop("nullable", False) and isinstance(made.get("type"), str):
        made["type"] = [made["type"], "null"]
    if isinstance(form := made.pop("format", None), str):
        if form not in _FORMATS or "pattern" in made:
            raise SuiteError(f'the format "{form}" is not checked here', "write it as a pattern")
        made["pattern"] = f"^{_FORMATS[form]}$"
    return made


def _tool_calls_schema(tools: list[Any]) -> dict[str, Any]:
    """Of one or more calls, each with the `name` of a function and `arguments` that suit it."""
    functions = [tool["function"] for tool in tools if isinstance(tool.get("function"), dict)]
    if len(functions) < len(tools):
        raise SuiteError("calls of a provider's own tools cannot be validated")
    calls = []
    for each in functions:
        properties = {"name": {"const": each.get("name")}, "arguments": each.get("parameters", {})}
        calls.append({"properties": properties})
    return {"type": "array", "minItems": 1, "items": {"anyOf": calls}}


_UNSEEN = re.compile(r"""context\??(?:\.|\[['"]|\.get\(['"])(trace|logProbs)\b""")
_NOT_OF_THE_REPLY = ("cost", "latency", "finish-reason")
_CALLS_AS_DATA = """\
const calls = output.tool_calls ?? output;
if (!Array.isArray(calls)) return [];
return calls.map(({function: call}) => ({name: call.name, arguments: JSON.parse(call.arguments)}));
"""


def group(graders: list[Keys], threshold: float | None) -> Keys:
    """With a threshold only the weighted score counts. Without one, all must hold."""
    if threshold is not None and threshold <= 0:
        raise SuiteError("with a threshold of 0 no output can fail", "raise or remove it")
    rule = {} if threshold is None else {"pass_at": threshold}
    return {"type": "group", **rule, "graders": graders}


@dataclass
class Converter:
    """Converts the assertions of one test, as it runs against these variants."""

    config: Config
    test: Test
    variants: list[Variant]

    def graders(self, assertions: Assertions) -> list[Keys]:
        made = []
        for where, keys in assertions:
            try:
                made += self._grader(keys, where)
            except SuiteError as loss:
                made.append(stand_in(self.config.lose(loss, where)))
        return made

    def _grader(self, keys: Any, where: Location) -> list[Keys]:
        if not isinstance(keys, dict) or "$ref" in keys:
            raise SuiteError(f"{show(keys, 60)} is not an assertion", "write a type and a value")
        assertion = parse(Assertion, keys, where)
        if assertion.weight == 0:
            self.config.note("an assertion of weight 0 decides nothing, and is left out", where)
            return []
        if assertion.type == "assert-set":
            members = self.graders(entries(keys.get("assert"), where))
            if not members:
                raise SuiteError("the set has no assertion that counts", "add one")
            grader = group(members, assertion.threshold)
        else:
            grader = self._converted(assertion, where)
            if transforms := self._transforms(assertion) + grader.pop("transform", []):
                grader["transform"] = transforms[0] if len(transforms) == 1 else transforms
        if assertion.metric:
            grader.pop("id", None)
            grader = {"id": " ".join(rendered(assertion.metric, self.test.vars).split()), **grader}
        self.config.validate(pytest_stageflow_graders(), "type", grader)
        return [grader | ({} if assertion.weight == 1 else {"weight": _tidy(assertion.weight)})]

    def _converted(self, assertion: Assertion, where: Location) -> Keys:
        kind = assertion.kind
        if kind in judges.KINDS:
            return judges.grader(self.config, assertion, self._value(assertion), self.test, where)
        if re.fullmatch(r"i?contains(-all|-any)?", kind):
            return self._contains(assertion)
        converters: dict[str, Callable[[Assertion], Keys]] = {
            "equals": self._equals,
            "regex": self._regex,
            "starts-with": self._starts_with,
            "word-count": self._word_count,
            "levenshtein": self._distance,
            "is-json": self._json,
            "contains-json": self._json,
            "is-valid-openai-tools-call": self._tool_calls,
            "is-valid-openai-function-call": self._tool_calls,
            "is-valid-function-call": self._tool_calls,
            "finish-reason": self._finish_reason,
            "cost": self._limit,
            "latency": self._limit,
            "javascript": self._code,
            "python": self._code,
        }
        if kind not in converters:
            fix = "write a python grader in its place"
            raise SuiteError(f"the assertion {assertion.type} has no counterpart", fix)
        return converters[kind](assertion) | assertion.negation

    def _transforms(self, assertion: Assertion) -> list[str]:
        if assertion.kind.startswith("is-valid-") or assertion.kind in _NOT_OF_THE_REPLY:
            return []
        variant, options = self.variants[0], self.test.options
        own = [options.get("transform") or options.get("postprocess"), assertion.transform]
        codes = [*variant.transforms, *filter(None, own)]
        if codes or assertion.kind in ("javascript", "python"):
            codes = [*variant.for_code, *codes]
        if len(codes) > 1 or assertion.kind in ("javascript", "python"):
            codes = [code for code in codes if code != "output"]
        return [self._script(code, "javascript") for code in codes]

    def _script(self, code: Any, language: Language) -> str:
        if not isinstance(code, str) or not code.strip():
            raise SuiteError(f"{show(code, 60)} is not code", "write it as text")
        if code.startswith("package:"):
            raise SuiteError(f"{code} is not loaded", "call it from a file of your own")
        source, script = str(code), str(code)
        if is_reference(code):
            script = self.config.script(code)
            source = read_text(self.config.file((script_file(code) or ("",))[0]))
        else:
            Script(source, language)  # refuses bad syntax
        if unseen := _UNSEEN.search(source):
            raise SuiteError(f"the code reads context.{unseen[1]}, which is not there")
        return script

    def _value(self, assertion: Assertion) -> Any:
        """The value with its files read. A text is still in Nunjucks, unless it is a file's."""
        if isinstance(assertion.value, list):
            return [self._loaded(item) for item in assertion.value]
        return self._loaded(assertion.value)

    def _loaded(self, value: Any) -> Any:
        if not is_reference(value):
            return plain(value)
        if script_file(value):
            raise SuiteError(f"the value {value} is not computed", "write it out")
        value = plain(self.config.loaded(value))
        return literal(value) if isinstance(value, str) else value

    def _text(self, value: Any) -> str:
        """The text that a value stands for in this test. An empty one would check nothing."""
        if not isinstance(value, str | int | float):
            raise SuiteError(f"the value cannot be {show(value, 60)}", "write a text")
        text = rendered(as_javascript_text(value), self.test.vars)
        if not text:
            raise SuiteError("the value is empty", "give it one")
        return text

    def _template(self, value: Any) -> str:
        self._text(value)
        return value_template(as_javascript_text(value), self.test.vars)

    def _contains(self, assertion: Assertion) -> Keys:
        value, kind = self._value(assertion), assertion.kind
        is_list = kind.endswith(("-all", "-any"))
        if is_list and isinstance(value, str):
            rows = csv.reader(io.StringIO(self._text(value), newline=""), skipinitialspace=True)
            cells = [cell for row in rows for cell in row]
            value = [literal(cell.strip()) for cell in cells if cell.strip()]
        if not value and value != 0:
            raise SuiteError("the value is empty", "give it one")
        items = listed(value) if is_list else [value]
        values = [self._template(item) for item in items]
        if any(looks_like_list(self._text(item)) for item in items):  # refused from a template
            values = [literal(self._text(item)) for item in items]
        # `contains` leaves out a line break that ends its value, unless something follows it.
        values = [text + '{{ "" }}' if text.endswith("\n") else text for text in values]
        keys = {"ignore_case": True} if kind.startswith("i") else {}
        keys |= assertion.negation
        if assertion.negation and kind.endswith("-all") and len(values) > 1:
            lacks = [{"type": "contains", "value": text, **keys} for text in values]
            return {"type": "group", "match": "any", "graders": lacks}
        match = {"match": "any"} if kind.endswith("-any") and not assertion.negation else {}
        return (
            {"type": "contains", "value": values[0] if len(values) == 1 else values} | match | keys
        )

    def _equals(self, assertion: Assertion) -> Keys:
        value = self._value(assertion)
        if isinstance(value, dict | list):
            if isinstance(value, list):
                value = [rendered(v, self.test.vars) if isinstance(v, str) else v for v in value]
            return {"id": assertion.type, "type": "json", "schema": {"const": value}}
        text = "" if value == "" else self._template(value)
        if text and "{{" not in text:  # only then does `field` take it for a template
            text = literal(self._text(value))
        check = {"path": "final_reply", "op": "equals", "value": text}
        return {"id": assertion.type, "type": "field", "checks": [check]}

    def _regex(self, assertion: Assertion) -> Keys:
        pattern = from_javascript(self._text(self._value(assertion)))
        return {"type": "regex", "pattern": pattern}

    def _starts_with(self, assertion: Assertion) -> Keys:
        text = re.sub(r"[\\^$.|?*+()\[\]{}]", r"\\\g<0>", self._text(self._value(assertion)))
        return {"id": assertion.type, "type": "regex", "pattern": f"^{text}"}

    def _word_count(self, assertion: Assertion) -> Keys:
        value = self._value(assertion)
        bounds = value if isinstance(value, dict) else dict.fromkeys(("min", "max"), value)
        low, high = (self._text(bounds[k]) if k in bounds else "" for k in ("min", "max"))
        if not (low + high).isdecimal():
            raise SuiteError(f"the value cannot be {show(value, 60)}", "give a number of words")
        test = f"{low or 0} <= len(output.final_reply.split())" + (f" <= {high}" if high else "")
        return {"id": assertion.type, "type": "python", "expr": test}

    def _distance(self, assertion: Assertion) -> Keys:
        edits = 5 if assertion.threshold is None else max(int(assertion.threshold), 0)
        value = self._template(self._value(assertion))
        return {"type": "distance", "value": value, "max_edits": edits}

    def _json(self, assertion: Assertion) -> Keys:
        keys: Keys = {"type": "json"}
        if assertion.kind == "contains-json":
            keys["anywhere"] = True
        schema = self._value(assertion)
        if isinstance(schema, str) and schema:
            try:
                schema = yaml.safe_load(self._text(schema))
            except yaml.YAMLError:
                raise SuiteError("the schema is neither JSON nor YAML", "correct it") from None
        if not schema:
            return keys
        carried = _carried_schema(schema)
        if is_reference(assertion.value) and carried == schema and assertion.value[-4:] != ".txt":
            carried = {"file": self.config.relative(self.config.file(assertion.value))}
        return keys | {"schema": carried}

    def _tool_calls(self, assertion: Assertion) -> Keys:
        offered = [each.target.get("params", {}).get("tools") for each in self.variants]
        offered = [each for each in offered if each] or [None]
        if not offered[0] or any(tools != offered[0] for tools in offered):
            raise SuiteError("the providers do not offer the same tools", "use a tool_calls grader")
        schema = _carried_schema(_tool_calls_schema(offered[0]))
        return {
            "id": "valid-calls",
            "type": "json",
            "schema": schema,
            "transform": [_CALLS_AS_DATA],
        }

    def _finish_reason(self, assertion: Assertion) -> Keys:
        if assertion.value != "tool_calls":
            raise SuiteError("of the finish reasons, only tool_calls can be checked")
        check = {"path": "tool_calls", "op": "not_empty"}
        return {"id": assertion.type, "type": "field", "checks": [check]}

    def _limit(self, assertion: Assertion) -> Keys:
        if assertion.threshold is None:
            raise SuiteError(f"{assertion.type} needs a threshold", "add one")
        path = "usage.cost_usd" if assertion.kind == "cost" else "latency_ms"
        check = {"path": path, "op": "lte", "value": _tidy(assertion.threshold)}
        return {"id": assertion.type, "type": "field", "checks": [check]}

    def _code(self, assertion: Assertion) -> Keys:
        code = assertion.value
        if not (is_reference(code) and script_file(code)):
            code = self._text(self._value(assertion))
        is_python = assertion.kind == "python"
        if not is_python and re.fullmatch(r"\s*return\b.*\s*", code):
            raise SuiteError("promptfoo fails one line that starts with return", "remove the word")
        keys: Keys = {"type": "python" if is_python else "code"}
        keys["promptfoo"] = self._script(code, "python" if is_python else "javascript")
        if assertion.threshold is not None:
            keys["pass_at"] = _tidy(assertion.threshold)
        if assertion.config:
            keys["config"] = plain(assertion.config)
        return keys


def _tidy(number: float) -> float:
    return int(number) if number == int(number) else number
