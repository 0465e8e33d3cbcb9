"""The kinds of value that suites hold: files, templates, paths, patterns, functions and so on."""

import importlib
import importlib.util
import os
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PlainValidator, ValidationInfo, WithJsonSchema

from pytest_stageflow.core.data import LocatedText, digest, place, plain, show
from pytest_stageflow.core.errors import Location, SuiteError, errors_at, nearest, suggest
from pytest_stageflow.core.options import listed, origin
from pytest_stageflow.matching.paths import DataPath
from pytest_stageflow.matching.patterns import Pattern
from pytest_stageflow.matching.schemas import JsonSchema
from pytest_stageflow.readers.files import read_text, require_file, require_folder
from pytest_stageflow.readers.json_reader import parse_json
from pytest_stageflow.readers.yaml_reader import read_yaml
from pytest_stageflow.suite.templates import Template

_PACKAGE = Path(__file__).parent.parent


def describe_crash(error: BaseException) -> str:
    """An exception in one line, with the innermost place that is the user's own code."""
    text = f"{type(error).__name__}: {error}".removesuffix(": ")
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith(("<", str(_PACKAGE), sys.prefix, sys.base_prefix))
    ]
    if not frames:
        return text
    return f"{text} (at {Location(Path(frames[-1].filename), frames[-1].lineno)})"


def load_callable(reference: Any, where: Location) -> Callable[..., Any]:
    """Import the function that `reference` names. Files are found from the folder of `where`."""
    if callable(reference):
        return reference  # type: ignore[no-any-return]
    module, _, name = str(reference).rpartition(":")
    if not module or not name:
        fix = 'write "module:function" or "file.py:function"'
        raise SuiteError(f'"{reference}" does not name a function', fix)
    found: Any = load_module(module, where)
    for part in name.split("."):
        if not hasattr(found, part):
            public = [own for own in dir(found) if not own.startswith("_")]
            raise SuiteError(f'{module} has no "{part}"', suggest(part, public, "define it there"))
        found = getattr(found, part)
    if not callable(found):
        fix = "write a function that runs it, and name that"
        raise SuiteError(f'"{reference}" is not a function', fix)
    return found  # type: ignore[no-any-return]


def load_module(module: str, where: Location) -> ModuleType:
    """Import a module by its name, or by its file's path from the folder of `where`."""
    try:
        return _module(module, where.path.parent)
    except SuiteError:
        raise
    except (Exception, SystemExit) as error:
        fix = "correct or install it, or give its path: folder/file.py:function"
        raise SuiteError(f"{module} cannot be imported: {describe_crash(error)}", fix) from None


def _module(module: str, folder: Path) -> ModuleType:
    if module.endswith(".py"):
        return _from_file(require_file(folder / module).resolve())
    parts = module.split(".")
    for base in (folder, *folder.parents):
        stem = base.joinpath(*parts)
        for path in (stem.with_name(f"{stem.name}.py"), stem / "__init__.py"):
            # Beside the suite it wins; further up, only where Python finds no such module.
            if path.is_file() and (base == folder or not _importable(parts[0])):
                return _from_file(path.resolve())
    return importlib.import_module(module)


def _importable(name: str) -> bool:
    return name in sys.modules or importlib.util.find_spec(name) is not None


def _from_file(path: Path) -> ModuleType:
    """Import a file under its usual name, so that fixtures can patch the same module."""
    top = path.parent if path.name == "__init__.py" else path.with_suffix("")
    parts = [top.name]
    while (top.parent / "__init__.py").is_file():
        top = top.parent
        parts.insert(0, top.name)
    if str(top.parent) not in sys.path:
        sys.path.insert(0, str(top.parent))
    importlib.invalidate_caches()
    if all(part.isidentifier() for part in parts) and _imports_as(".".join(parts), path):
        return importlib.import_module(".".join(parts))
    return _import_under_unique_name(path)


def _imports_as(name: str, path: Path) -> bool:
    """Whether importing `name` would load this very file."""
    try:
        spec = importlib.util.find_spec(name)
    except (ModuleNotFoundError, ValueError):
        return False
    return spec is not None and spec.origin is not None and Path(spec.origin).resolve() == path


def _import_under_unique_name(path: Path) -> ModuleType:
    """For a file whose name is taken, as when two folders each have an `app.py`."""
    name = f"_stageflow_{digest(str(path))[:12]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None
        assert spec.loader is not None
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


_COMMON_PARAMS = """
    temperature max_tokens max_completion_tokens top_p top_k min_p seed stop
    presence_penalty frequency_penalty repetition_penalty reasoning_effort thinking
    response_format tool_choice tools logit_bias logprobs top_logprobs
    extra_body extra_headers api_version drop_params
""".split()  # noqa: SIM905
_RESERVED_PARAMS = ("model", "messages", "stream", "n", "num_retries", "max_retries", "timeout")


def reader(read: Callable[[Any, Location], Any]) -> PlainValidator:
    """A validator that is told where its value was written."""

    def validate(value: Any, info: ValidationInfo) -> Any:
        where = origin(value, info) or Location(Path.cwd() / "<python>")
        with errors_at(getattr(value, "where", None)):
            return read(value, where)

    return PlainValidator(validate)


def text_of(value: Any) -> str:
    """A scalar as text. A number keeps the spelling that it had in the file, such as `1.10`."""
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise ValueError("it should be text")
    return str(getattr(value, "spelling", value))


def beside(value: Any, where: Location) -> Path:
    """A path, taken from the folder of the file that holds it."""
    holder: Location = getattr(value, "where", where)
    return Path(os.path.normpath(holder.path.parent / text_of(value).replace("\\", "/")))


def _named_file(value: Any, where: Location) -> Path | None:
    if isinstance(value, dict) and list(value) == ["file"]:
        return require_file(beside(value["file"], where))
    return None


def _long_text(value: Any, where: Location) -> LocatedText:
    """Text given in place or as `{file: PATH}`, which knows where it starts."""
    path = _named_file(value, where)
    if path is None and isinstance(value, dict):
        raise SuiteError(f"expected text, not {show(value)}", "write text, or {file: PATH}")
    text = LocatedText(read_text(path) if path else text_of(value))
    text.where = Location(path, 1) if path else where
    return text


def read_template(value: Any, where: Location) -> Template:
    text = _long_text(value, where)
    return Template(text, text.where)


def _schema(value: Any, where: Location) -> JsonSchema:
    if path := _named_file(value, where):
        where = Location(path, 1)
        is_json = path.suffix.lower() == ".json"
        value = parse_json(read_text(path), where) if is_json else read_yaml(path)
    return JsonSchema(value, where)


def _params(value: Any, where: Location) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError("it should be a mapping, such as {temperature: 0}")
    for name in value:
        here = place(value, name, where)
        if name in _RESERVED_PARAMS:
            fix = "remove it; see model, defaults.repeats, defaults.retries and defaults.timeout_ms"
            raise SuiteError(f'the plugin sets "{name}" itself', fix, here)
        # Providers have parameters of their own, so only a likely typo is refused.
        if name not in _COMMON_PARAMS and (close := nearest(name, _COMMON_PARAMS, 0.88)):
            raise SuiteError(f'unknown parameter "{name}"', f'did you mean "{close}"?', here)
    return dict(plain(value))


_TEXT = {"type": "string"}
_FILE = {
    "type": "object",
    "properties": {"file": _TEXT},
    "required": ["file"],
    "additionalProperties": False,
}
TEXT_SCHEMA = WithJsonSchema(_TEXT)
_LONG_TEXT_SCHEMA = WithJsonSchema({"anyOf": [{"type": ["string", "number"]}, _FILE]})
_OBJECT_SCHEMA = WithJsonSchema({"type": "object"})

Share = Annotated[float, Field(ge=0, le=1)]
File = Annotated[Path, reader(lambda value, where: require_file(beside(value, where))), TEXT_SCHEMA]
LongText = Annotated[str, reader(lambda *given: str(_long_text(*given))), _LONG_TEXT_SCHEMA]
# As LongText, and it knows where it was written.
PromptText = Annotated[str, reader(_long_text), _LONG_TEXT_SCHEMA]
TemplateText = Annotated[Template, reader(read_template), _LONG_TEXT_SCHEMA]
Templates = Annotated[
    list[TemplateText],
    BeforeValidator(listed, json_schema_input_type=TemplateText | list[TemplateText]),
]
Folder = Annotated[
    Path, reader(lambda value, where: require_folder(beside(value, where))), TEXT_SCHEMA
]
Regex = Annotated[Pattern, reader(lambda value, _: Pattern(text_of(value))), TEXT_SCHEMA]
AnyPath = Annotated[DataPath, reader(lambda value, _: DataPath.parse(text_of(value))), TEXT_SCHEMA]
Schema = Annotated[JsonSchema, reader(_schema), _OBJECT_SCHEMA]
Params = Annotated[dict[str, Any], reader(_params), _OBJECT_SCHEMA]
Function = Annotated[Callable[..., Any], reader(load_callable), TEXT_SCHEMA]
