"""What the way in which a suite uses its columns says about them."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from inspect import getsource, getsourcefile, unwrap
from pathlib import Path

from pytest_stageflow.core.cases import Case, is_answer_name
from pytest_stageflow.core.errors import SuiteError
from pytest_stageflow.core.options import listed
from pytest_stageflow.graders.base import BuiltinGrader, Grader
from pytest_stageflow.graders.code import PythonGrader
from pytest_stageflow.graders.groups import ungrouped
from pytest_stageflow.readers.headers import DoubtfulHeader
from pytest_stageflow.suite.loading import Preparation
from pytest_stageflow.suite.templates import Template
from pytest_stageflow.targets.base import BuiltinTarget

# How a template, a path or code reads a key of the input. A word in prose does not count.
_USES = (
    r"\{[{%][^}]*?(?<![\w\"'])NAME\b",
    r"\binput\.NAME\b",
    r"(\[|\.get\()\\?[\"']NAME\\?[\"']",
)


def settle_headers(
    warnings: list[SuiteError], preparation: Preparation, target: BuiltinTarget
) -> list[SuiteError]:
    """The warnings, less the doubts of a header that the suite uses. Raises any other doubt."""
    for doubt in warnings:
        if isinstance(doubt, DoubtfulHeader) and not _is_used(doubt, preparation, target):
            raise doubt
    return [warning for warning in warnings if not isinstance(warning, DoubtfulHeader)]


def _is_used(header: DoubtfulHeader, preparation: Preparation, target: BuiltinTarget) -> bool:
    spec = preparation.suite.spec
    written = repr([spec.target, spec.graders, spec.variants, target.input_schema()])
    text = "\n".join([written, *map(_text_of, preparation.files)])
    if any(_uses(text, name) for name in header.names):
        return True
    # The target may need the key in another way, such as for a function's parameter.
    names = {name.strip().lower() for name in header.names}
    holders = _holders(preparation).items()
    return any(
        key.lower() in names and _is_needed(key, case, preparation, target) for key, case in holders
    )


def answer_keys(
    preparation: Preparation, target: BuiltinTarget, graders: Sequence[Grader]
) -> set[str]:
    """The keys of the input that hold the answer, and that the target does not ask for by name."""
    holders = _holders(preparation)
    text = _graders_text(preparation, graders) if holders else ""
    keys = {key for key in holders if _is_answer(key, text)}
    # The first key is the question, which a grader may well look for.
    sought = [key for key in list(holders)[1:] if _is_sought(key, graders)]
    if sought and (source := _source_of(target)) is not None:
        keys.update(key for key in sought if not re.search(_in_code(key), source, re.IGNORECASE))
    return {key for key in keys if not _is_needed(key, holders[key], preparation, target)}


def _is_sought(key: str, graders: Sequence[Grader]) -> bool:
    """Whether a grader wants the output to have the key's value."""
    for grader in ungrouped(graders):
        if grader.negate or not isinstance(grader, BuiltinGrader):
            continue
        checks = [each for each in getattr(grader, "checks", ()) if not each.is_limit]
        values = [value for each in (grader, *checks) for value in listed(vars(each).get("value"))]
        sources = (value.source for value in values if isinstance(value, Template))
        if any(_uses(source, key) for source in sources):
            return True
    return False


def _source_of(target: BuiltinTarget) -> str | None:
    """The code in a function's folder. Other kinds of target do not show which keys they read."""
    try:
        file = getsourcefile(unwrap(vars(target)["call"]))
    except (KeyError, TypeError):
        return None
    return "\n".join(map(_text_of, Path(file).parent.glob("*.py"))) if file else None


def _in_code(key: str) -> str:
    """How code names a key: in quotes or a format string, or as an attribute or a parameter."""
    name = re.escape(key)
    return rf"""["']{name}["']|[{{.] ?{name}\b|(^|\n|[(,]) *{name} *[:=,)]"""


def without_keys(case: Case, keys: set[str]) -> Case:
    if not keys or not isinstance(case.input, dict):
        return case
    rest = type(case.input)({key: value for key, value in case.input.items() if key not in keys})
    return case.model_copy(update={"input": rest})


def _holders(preparation: Preparation) -> dict[str, Case]:
    """Each key of the inputs, with a case that has it."""
    holders: dict[str, Case] = {}
    for case in preparation.suite.cases:
        if isinstance(case.input, dict) and case.skip is None:
            holders.update(dict.fromkeys(case.input, case))
    return holders


def _is_answer(key: str, of_graders: str) -> bool:
    if re.match(r"expected[ _-]|__expected|assert$", key, re.IGNORECASE):
        return True  # other tools' names for `expected`, which a judge reads without naming them
    is_expected = re.search(rf"'expected': 'input\.{re.escape(key)}[.'\[]", of_graders, re.I)
    return bool(is_expected) or (is_answer_name(key) and _uses(of_graders, key))


def _is_needed(key: str, case: Case, preparation: Preparation, target: BuiltinTarget) -> bool:
    """A prompt that asks "Is {{ answer }} right?" is meant to have it."""
    try:
        target.check(without_keys(case, {key}), replace(preparation, warnings=[]))
    except SuiteError:
        return True
    return False


def _uses(text: str, name: str) -> bool:
    patterns = (use.replace("NAME", re.escape(name.strip())) for use in _USES)
    return any(re.search(pattern, text, re.IGNORECASE) for pattern in patterns)


def _graders_text(preparation: Preparation, graders: Sequence[Grader]) -> str:
    """The graders as they were written, with their files and their functions' source."""
    suite = preparation.suite
    written = repr([suite.spec.graders, *(case.graders for case in suite.cases if case.graders)])
    # A Python file may hold the target too.
    files = [path for path in preparation.files if path.name in written and path.suffix != ".py"]
    texts = [written, *map(_text_of, files)]
    for grader in ungrouped(graders):
        if isinstance(grader, PythonGrader) and grader.call is not None:
            with suppress(OSError, TypeError):
                texts.append(getsource(grader.call))
    return "\n".join(texts)


def _text_of(path: Path) -> str:
    return path.read_text("utf-8", "replace") if path.is_file() else ""
