"""What all importers share: suites that are not written yet, writing them, and what was lost."""

import json
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from pytest_stageflow.core.data import unused_name
from pytest_stageflow.core.errors import Location, SuiteError

Keys = dict[str, Any]

_ONE_LINE = 72  # a list or mapping that is shorter as JSON is written on one line
_WORTH_AN_ALIAS = 100


@dataclass
class Draft:
    """A suite that is not written yet, with the checks that it lost and how it differs."""

    path: Path
    keys: Keys
    counts: str = ""  # its size, in words
    datasets: dict[Path, list[Keys]] = field(default_factory=dict)  # new files that it reads
    losses: list[SuiteError] = field(default_factory=list)
    notes: list[SuiteError] = field(default_factory=list)


def lost_text(loss: SuiteError) -> str:
    return f"not imported: {loss.problem}. {loss.fix[:1].upper()}{loss.fix[1:]}".strip()


def stand_in(loss: SuiteError) -> Keys:
    """A grader that always gives an error, so that a case which lost a check cannot pass."""
    message = json.dumps(lost_text(loss), ensure_ascii=False)
    return {"type": "code", "code": f"throw new Error({message});"}


def named_apart(graders: list[Keys], taken: Iterable[str] = ()) -> list[Keys]:
    """Other tools let several checks share a name, but no two graders may share an id."""
    named, taken = [], set(taken)
    for grader in map(dict, graders):
        if "id" in grader:
            grader["id"] = unused_name(grader["id"], taken)
            taken.add(grader["id"])
        if "graders" in grader:
            grader["graders"] = named_apart(grader["graders"])
        named.append(grader)
    return named


def without_empty(keys: Keys) -> Keys:
    return {key: value for key, value in keys.items() if value}


def literal(text: str) -> str:
    """A template that gives this very text."""
    return re.sub(r"\{(?=[{%#])", '{{ "{" }}', text)


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.ScalarNode:
        style = None
        if re.search("[\x85\u2028\u2029]", text):  # YAML reads these as line breaks unless escaped
            style = '"'
        elif "\n" in text:
            style = "|"
        elif re.fullmatch(r"[-+.\deE]+", text) or "\xa0" in text:  # PyYAML would leave 1e3 bare
            style = "'"
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)

    def represent_collection(self, data: Any) -> yaml.Node:
        text = json.dumps(data, ensure_ascii=False)
        is_short = len(text) < _ONE_LINE and "\\n" not in text
        if isinstance(data, dict):
            return self.represent_mapping("tag:yaml.org,2002:map", data, is_short)
        has_mappings = any(isinstance(item, dict) for item in data)
        return self.represent_sequence("tag:yaml.org,2002:seq", data, is_short and not has_mappings)

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)  # a list is indented under its key

    def ignore_aliases(self, data: object) -> bool:
        return not isinstance(data, str | list | dict) or len(str(data)) < _WORTH_AN_ALIAS

    def generate_anchor(self, node: yaml.Node) -> str:
        self.last_anchor_id += 1
        return f"shared-{self.last_anchor_id}"


_Dumper.add_representer(str, _Dumper.represent_text)
_Dumper.add_representer(list, _Dumper.represent_collection)
_Dumper.add_representer(dict, _Dumper.represent_collection)


def as_yaml(data: Any) -> str:
    data = json.loads(json.dumps(data))  # YAML would write an object that is used twice as an alias
    # A long value that variants repeat, such as a prompt, is written once and then as an alias.
    seen: dict[str, Any] = {}
    for variant in data.get("variants", {}).values() if isinstance(data, dict) else ():
        for key, value in variant.items():
            variant[key] = seen.setdefault(json.dumps(value), value)
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=100)


def write_new(drafts: list[Draft], heading: str) -> None:
    """Write all of the files or none, and never overwrite one. Each starts with the comment."""
    files: dict[Path, Any] = {}
    for draft in drafts:
        files |= {draft.path: draft.keys, **draft.datasets}
    if taken := next(filter(os.path.lexists, files), None):
        fix = "move it away, or choose another folder with --output"
        raise SuiteError("this file is already there", fix, Location(taken))
    texts = {path: f"# {heading}\n{as_yaml(data)}" for path, data in files.items()}
    made: list[Path] = []
    for path, text in texts.items():
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("x", encoding="utf-8") as file:
                made.append(path)
                file.write(text)
        except OSError as error:
            for each in made:
                each.unlink()
            fix = "choose another folder with --output"
            problem = f"it cannot be written: {error.strerror}"
            raise SuiteError(problem, fix, Location(path)) from None


def describe(drafts: list[Draft]) -> str:
    written = []
    for draft in drafts:
        written.append(f"Wrote {Location(draft.path)}: {draft.counts}")
        written += [f"Wrote {Location(path)}" for path in draft.datasets]
    notes = [note for draft in drafts for note in draft.notes]
    losses = [loss for draft in drafts for loss in draft.losses]
    lists = {
        "Different from the original:": notes,
        "Not carried over. Each now gives an error, until you replace it:": losses,
    }
    parts = ["\n".join([title, *map(str, entries)]) for title, entries in lists.items() if entries]
    return "\n\n".join(["\n".join(written), *parts])
