"""Nunjucks templates, as far as Jinja goes."""

import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment

from pytest_stageflow.core.data import each_text
from pytest_stageflow.core.errors import Location, SuiteError
from pytest_stageflow.importers.drafts import literal
from pytest_stageflow.suite.templates import Template, UndefinedNameError
from pytest_stageflow.targets.values import compact

_TAG = re.compile(
    r"(?P<raw>\{%-?\s*raw\s*-?%\}.*?\{%-?\s*endraw\s*-?%\})|\{\{.*?\}\}|\{%.*?%\}", re.S
)
_STRING = re.compile(r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')""")
_UNCLOSED = re.compile(r"(\{%[^%]*|\{\{[^}]*|\{#[^#]*)\Z")
_PROVIDES_FOR_LACK = re.compile(r"\s*(\|\s*d(efault)?\b|is\s+(not\s+)?(un)?defined|=[^=])")
_SPELLINGS = {
    r"\|\s*dump\b": "| tojson",
    r"\|\s*load\b": "| fromjson",
    r"([=!])==": r"\1=",
    r"\bnull\b": "none",
    r"\belseif\b": "elif",
    r"\.toUpperCase\(\)": ".upper()",
    r"\.toLowerCase\(\)": ".lower()",
    r"\.trim\(\)": ".strip()",
    r"\.join\(": " | join(",
    r"([\w.]+)\.length\b": r"(\1.length if \1 is mapping else \1 | length)",
    r"(for \w+, *\w+ in )([\w.]+)": r"\1(\2 | items if \2 is mapping else \2)",
}
_NOWHERE = Location(Path("<template>"))


def _in_code(source: str, change: Callable[[str], str]) -> str:
    """Apply `change` to what is inside the tags, except for the strings there."""

    def in_tag(tag: re.Match[str]) -> str:
        if tag["raw"]:
            return tag[0]
        parts = _STRING.split(tag[0])
        parts[::2] = map(change, parts[::2])
        return "".join(parts)

    return _TAG.sub(in_tag, source)


def _respelt(code: str) -> str:
    for theirs, ours in _SPELLINGS.items():
        code = re.sub(theirs, ours, code)
    return code


def _as_jinja(source: str) -> str:
    if _UNCLOSED.search(source) and "endraw" not in source:
        return literal(source)  # promptfoo takes the whole of such a text as it is
    return _in_code(re.sub(r"(\{%-?\s*(?:end)?)verbatim", r"\1raw", source), _respelt)


def as_javascript_text(value: Any) -> str:
    """What `String(value)` gives, except that a mapping is JSON."""
    if value is None or isinstance(value, jinja2.Undefined):
        return ""
    if isinstance(value, list):
        return ",".join(map(as_javascript_text, value))
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return compact(value)


def _dump(value: Any, indent: int | None = None) -> str:
    separators = (",", ": ") if indent else (",", ":")
    return json.dumps(value, ensure_ascii=False, indent=indent, separators=separators)


_ENVIRONMENT = ImmutableSandboxedEnvironment(
    undefined=jinja2.ChainableUndefined, keep_trailing_newline=True, finalize=as_javascript_text
)
_ENVIRONMENT.filters |= {"tojson": _dump, "fromjson": json.loads}


@lru_cache(maxsize=256)
def _lenient(source: str) -> jinja2.Template:
    return _ENVIRONMENT.from_string(_as_jinja(source))


@lru_cache(maxsize=256)
def _strict(source: str) -> Template:
    """One of our own templates."""
    try:
        return Template(source, _NOWHERE)
    except SuiteError as error:
        raise SuiteError(error.problem.rstrip("."), "rewrite it for Jinja") from None


def filled(templates: Any, variables: dict[str, Any]) -> Any:
    """Data in which each text is one of our own templates, rendered."""
    return each_text(templates, lambda text: _strict(text).render(variables))


def _refuse_outside_names(source: str, variables: Sequence[dict[str, Any]]) -> None:
    names = _strict(_as_jinja(source)).names - {name for each in variables for name in each}
    if "env" in names:
        raise SuiteError("a template cannot read the environment", "make it a key of the input")
    if "_conversation" in names:
        raise SuiteError("no case can see another's reply", "write the turns as input.script")


def rendered(source: str, variables: dict[str, Any]) -> str:
    """The text that promptfoo makes of a template."""
    if not re.search(r"\{[{%#]", source):
        return str(source)
    _refuse_outside_names(source, [variables])
    try:
        return _lenient(str(source)).render(variables)
    except Exception as error:
        raise SuiteError(f"the template failed: {error}", "rewrite it") from None


def translated(source: Any, inputs: Sequence[dict[str, Any]]) -> Any:
    """Each text as a template of ours, in which a name that some inputs lack is optional."""
    if not isinstance(source, str):
        return each_text(source, lambda text: translated(text, inputs))
    _refuse_outside_names(source, inputs)
    # Here `input` is the whole input, so a variable of that name is a key of it.
    text = _in_code(
        _as_jinja(source), lambda code: re.sub(r"(?<![\w.])input\b", "input.input", code)
    )
    for variables in inputs:
        text = _with_defaults(text, variables)
    return text


def _with_defaults(text: str, variables: dict[str, Any]) -> str:
    tried: set[str] = set()
    while True:
        try:
            _strict(text).render(variables)
        except UndefinedNameError as error:
            if error.name not in tried:
                tried.add(error.name)
                text = _optional(text, error.name)
                continue
        except SuiteError:
            pass  # the caller finds out which cases cannot be rendered
        return text


def _optional(text: str, name: str) -> str:
    """Give each use of the name a default, unless the template itself provides for its lack."""
    use = re.compile(rf"(?<![\w.])((?:\w+\.)*{re.escape(name)})((?:\.\w+)*)(?![\w.(])")

    def guarded(found: re.Match[str]) -> str:
        if not found[2] and _PROVIDES_FOR_LACK.match(found.string, found.end()):
            return found[0]
        path = found[1]
        for key in found[2].split(".")[1:]:
            path = f"({path} | default({{}})).{key}"
        return f'({path} | default(""))'

    text = _in_code(text, lambda code: use.sub(guarded, code))
    return re.sub(r'\{\{\s*\(([\w.]+ \| default\(""\))\)\s*\}\}', r"{{ \1 }}", text)


def value_template(source: str, variables: dict[str, Any]) -> str:
    """A template for a grader: the user's own where it gives the same text here, else that text."""
    text = rendered(source, variables)
    template: str = translated(source, [variables])
    with suppress(SuiteError):
        if _strict(template).value(variables) == text:
            return template
    return literal(text)
