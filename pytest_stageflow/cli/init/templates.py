"""The files in `starter/`, with their `@name@` blanks filled in."""

import re
import sys
from importlib.resources import files
from typing import Any

import yaml


def filled(template: str, **values: str) -> str:
    """Suites and workflows have their own uses for `{{ }}` and `${ }`, hence this notation."""
    text = (files("pytest_stageflow.cli.init") / "starter" / template).read_text("utf-8")
    return re.sub(r"@(\w+)@", lambda blank: values[blank[1]], text)


def inline(value: Any) -> str:
    """A value as YAML, to stand after a key."""
    flow = not isinstance(value, str)
    text = yaml.safe_dump(
        {"key": [value] if flow else value},
        default_flow_style=flow,
        allow_unicode=True,
        sort_keys=False,
        width=sys.maxsize,
    ).strip()
    if flow:
        return text.removeprefix("{key: [").removesuffix("]}")
    return text.removeprefix("key: ")
