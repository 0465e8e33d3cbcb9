"""A configuration's tests, from wherever they are, with defaults, scenarios and lists applied."""

import base64
import itertools
import json
import math
import mimetypes
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, NonNegativeFloat

from pytest_stageflow.core import limits
from pytest_stageflow.core.data import plain, show
from pytest_stageflow.core.errors import Location, SuiteError, TrialError, nearest
from pytest_stageflow.core.options import Options, parse
from pytest_stageflow.graders.javascript import evaluate
from pytest_stageflow.promptfoo.importer.config import (
    DATA_SUFFIXES,
    Config,
    entries,
    is_reference,
    read_data_file,
)
from pytest_stageflow.promptfoo.importer.nunjucks import rendered
from pytest_stageflow.promptfoo.importer.tables import read_table, test_from_row
from pytest_stageflow.promptfoo.runtime.scripts import function_body, script_file
from pytest_stageflow.readers.files import read_bytes, read_text
from pytest_stageflow.readers.json_reader import read_json_rows
from pytest_stageflow.suite.datasets import too_many_cases
from pytest_stageflow.targets.values import compact

Assertions = list[tuple[Location, Any]]

# Whether `mimetypes` knows these depends on the machine, and on Python's version.
_NEWER_TYPES = {
    ".webp": "image/webp",
    ".flac": "audio/flac",
    ".m4a": "audio/mp4",
    ".ogg": "audio/ogg",
}
_LOST_OPTIONS = {
    "storeOutputAs": "no case can see another's output",
    "assertScoringFunction": "a scoring function cannot replace the verdict",
}


class _Entry(Options):
    """A mapping in promptfoo's format. Keys that it does not know are passed over there too."""

    model_config = ConfigDict(extra="ignore")


class Assertion(_Entry):
    type: str
    value: Any = None
    threshold: float | None = None
    weight: NonNegativeFloat = 1
    metric: str | None = None
    transform: str | None = None
    contextTransform: str | None = None
    config: Any = None
    provider: Any = None
    rubricPrompt: Any = None

    @property
    def kind(self) -> str:
        return self.type.removeprefix("not-")

    @property
    def negation(self) -> dict[str, Any]:
        return {"negate": True} if self.type.startswith("not-") else {}


class _Test(_Entry):
    description: str | None = None
    vars: Any = None
    threshold: float | None = None
    options: dict[str, Any] | None = None
    metadata: dict[str, Any] | None = None
    provider: Any = None
    providers: list[str] | None = None
    prompts: list[str] | None = None
    providerOutput: Any = None
    assertScoringFunction: Any = None


@dataclass
class Test:
    """One test. `settings` has its other keys, such as `threshold`, where they are given."""

    where: Location
    vars: dict[str, Any] = field(default_factory=dict)
    assertions: Assertions = field(default_factory=list)
    default_assertions: Assertions = field(default_factory=list)
    options: dict[str, Any] = field(default_factory=dict)
    metadata: dict[str, Any] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    losses: list[SuiteError] = field(default_factory=list)
    file: Path | None = None  # its dataset, if it is not in the configuration itself
    is_stand_in: bool = False  # for tests that could not be read

    def over(self, base: "Test") -> "Test":
        """This test, with what it does not say taken from `base`."""
        return replace(
            self,
            vars=base.vars | self.vars,
            options=base.options | self.options,
            metadata=base.metadata | self.metadata,
            settings=base.settings | self.settings,
            losses=base.losses + self.losses,
        )


def read_tests(config: Config) -> list[Test]:
    where = config.place_of("defaultTest")
    default = _guarded(config, config.keys.get("defaultTest") or {}, where)
    default.settings.pop("description", None)
    tests = list(_listed(config, config.keys.get("tests"), config.place_of("tests")))
    tests += _scenarios(config)
    made: list[Test] = []
    for test in tests or [Test(where)]:
        test = test.over(default)
        if not test.options.get("disableDefaultAsserts"):
            test.default_assertions = default.assertions
        for key, problem in _LOST_OPTIONS.items():
            if given := test.options.get(key) or test.settings.get(key):
                here = getattr(given, "where", test.where)
                test.losses.append(config.lose(SuiteError(f"{key}: {problem}"), here))
        try:
            made += _expanded(config, test)
        except SuiteError as error:
            test.losses.append(config.lose(error, test.where))
            made.append(replace(test, vars=plain(test.vars)))
        if len(made) > limits.TRIALS:
            raise too_many_cases(test.where)
    return made


def _stand_in(config: Config, error: SuiteError, where: Location) -> Test:
    return Test(where, losses=[config.lose(error, where)], is_stand_in=True)


def _guarded(config: Config, keys: Any, where: Location) -> Test:
    try:
        return _test(config, config.loaded(keys), where)
    except SuiteError as error:
        return _stand_in(config, error, where)


def _test(config: Config, keys: Any, where: Location) -> Test:
    if not isinstance(keys, dict) or "$ref" in keys:
        raise SuiteError(f"{show(keys, 60)} is not a test", "write a mapping with vars and assert")
    if "assert" not in keys and (typo := nearest("assert", keys, 0.75)):
        raise SuiteError(f'"{typo}" checks nothing', 'did you mean "assert"?')
    given = parse(_Test, keys, where)
    variables: dict[str, Any] = {}
    for _, part in entries(given.vars, where):
        files = config.files(part) if isinstance(part, str) else []
        for mapping in map(read_data_file, files) if files else [part]:
            if not isinstance(mapping, dict):
                raise SuiteError(f"vars cannot be {show(mapping, 60)}", "write a mapping")
            variables |= mapping
    assertions = []
    for here, entry in entries(keys.get("assert"), where):
        assertions += config.listed_in(entry, here)
    parts = ("vars", "options", "metadata")
    settings = {key: value for key, value in given if value is not None and key not in parts}
    options, metadata = dict(keys.get("options") or {}), plain(given.metadata or {})
    return Test(where, variables, assertions, [], options, metadata, settings)


def _listed(config: Config, given: Any, where: Location) -> Iterator[Test]:
    for here, entry in entries(given, where):
        if isinstance(entry, dict) and isinstance(entry.get("path"), str):
            entry = entry["path"]
        if not isinstance(entry, str):
            yield _guarded(config, entry, here)
            continue
        try:
            if script_file(entry) or re.match(r"(?!file:)\w+://", entry):
                fix = "save its tests in a file, and import again"
                raise SuiteError(f"{entry} is not run or fetched", fix)
            paths = config.files(entry)
        except SuiteError as error:
            yield _stand_in(config, error, here)
            continue
        for path in paths:
            try:
                rows = _rows(config, path)
            except SuiteError as error:
                yield _stand_in(config, error, here)
                continue
            yield from (replace(_guarded(config, row, line), file=path) for line, row in rows)


def _rows(config: Config, path: Path) -> list[tuple[Location, Any]]:
    suffix, rows = path.suffix.lower(), []
    if suffix == ".csv":
        rows = [(where, test_from_row(row)) for where, row in read_table(path)]
        for where, test in rows:
            texts = [each["value"] for each in test["assert"] if each["type"] == "equals"]
            if word := next(
                filter(None, (re.match(r"[a-z_]+:(?!//)", t or "") for t in texts)), None
            ):
                config.note(f'"{word[0]}" is no known type, so the reply must equal it too', where)
    elif suffix == ".jsonl" or (suffix == ".json" and read_text(path).lstrip().startswith("[")):
        rows = read_json_rows(path)
    elif suffix in DATA_SUFFIXES:
        rows = entries(config.loaded(f"file://{path}"), Location(path, 1))
    else:
        raise SuiteError(f"tests in {path.name} cannot be read", "save them as CSV, JSON or YAML")
    if not rows:
        raise SuiteError("the file has no tests", "add one", Location(path, 1))
    return rows


def _scenarios(config: Config) -> Iterator[Test]:
    """Each of a scenario's tests, once for each entry of its `config`."""
    for where, entry in entries(config.keys.get("scenarios"), config.place_of("scenarios")):
        try:
            paths = config.files(entry) if isinstance(entry, str) else []
            documents = [read_data_file(path) for path in paths] or [entry]
            scenarios = [each for document in documents for each in entries(document, where)]
            if not all(isinstance(keys, dict) and keys.get("config") for _, keys in scenarios):
                raise SuiteError("this is not a scenario", "write a mapping with config and tests")
        except SuiteError as error:
            yield _stand_in(config, error, where)
            continue
        for here, keys in scenarios:
            tests = list(_listed(config, keys.get("tests"), here)) or [Test(here)]
            for base, test in itertools.product(_listed(config, keys["config"], here), tests):
                both = base.assertions + test.assertions
                yield replace(test.over(base), assertions=both, file=None)


def _expanded(config: Config, test: Test) -> list[Test]:
    """A test for each combination of the variables that are lists of texts, or globs."""
    variables = test.vars
    code = test.options.get("transformVars")
    if code and not test.is_stand_in:
        variables = variables | _transformed(code, variables)
        problem = "transformVars is applied once, and the cases hold its results"
        config.note(problem, getattr(code, "where", test.where))
    choices = []
    for value in variables.values():
        if test.options.get("disableVarExpansion"):
            choices.append([value])
        elif is_reference(value) and not script_file(value):
            choices.append([f"file://{path}" for path in config.files(value)])
        elif isinstance(value, list) and value and isinstance(value[0], str):
            choices.append(value)
        else:
            choices.append([value])
    if math.prod(map(len, choices)) > limits.TRIALS:
        raise too_many_cases(test.where)
    made = []
    for values in itertools.product(*choices):
        read = [_value(config, value) for value in values]
        made.append(replace(test, vars=_resolved(dict(zip(variables, read, strict=True)))))
    return made


def _transformed(code: Any, variables: dict[str, Any]) -> dict[str, Any]:
    """Inline code is applied now, in QuickJS, where it can reach nothing outside."""
    where = getattr(code, "where", None)
    if not isinstance(code, str) or is_reference(code) or "context.uuid" in code:
        fix = "put its results in the cases"
        raise SuiteError(
            "transformVars is applied only if it is inline and needs no uuid", fix, where
        )
    script = 'JSON.stringify(new Function("vars", "context", body)(JSON.parse(given), {}))'
    try:
        result = json.loads(evaluate(script, function_body(code), json.dumps(variables)) or "null")
    except TrialError as error:
        raise SuiteError(f"transformVars failed: {error}", "", where) from None
    if not isinstance(result, dict):
        raise SuiteError("transformVars returned no mapping", "", where)
    return result


def _value(config: Config, value: Any) -> Any:
    if not isinstance(value, str):
        return plain(value)
    if value.startswith("package:") or (is_reference(value) and script_file(value)):
        raise SuiteError(f"the variable {value} is not computed", "put its value in the case")
    if not is_reference(value):
        return value.removesuffix("\n")
    path = config.file(value)
    kind = _NEWER_TYPES.get(path.suffix.lower()) or mimetypes.guess_type(path)[0] or ""
    if kind == "application/pdf":
        raise SuiteError(f"no text is taken from {path.name}", "give it in attachments")
    config.note("the files of variables are copied into the cases", Location(config.path))
    if kind.startswith(("image/", "audio/", "video/")):
        encoded = base64.b64encode(read_bytes(path)).decode()
        if kind.startswith("image/"):
            return f"data:{kind};base64,{encoded}"
        config.encoded.add(encoded)
        return encoded
    if path.suffix.lower() in (".yaml", ".yml"):
        return compact(plain(read_data_file(path)))
    return read_text(path).strip()


def _resolved(variables: dict[str, Any]) -> dict[str, Any]:
    """A variable may be a template over the others. Here a case's data is plain text."""
    for _ in range(5):
        before = variables
        texts = {name: value for name, value in before.items() if isinstance(value, str)}
        variables = before | {name: rendered(text, before) for name, text in texts.items()}
        if variables == before or any("endraw" in str(value) for value in before.values()):
            break
    return variables
