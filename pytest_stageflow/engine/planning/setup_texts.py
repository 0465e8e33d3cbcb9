"""Gathering what a suite's target was built from, to keep beside a baseline and to compare."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from pytest_stageflow.calls.secret_shapes import PLACEHOLDER, find_secrets, placeholder
from pytest_stageflow.calls.secrets import Secrets, holds_credential
from pytest_stageflow.core.data import LocatedDict, place, plain
from pytest_stageflow.core.errors import Location, SuiteError, path_from
from pytest_stageflow.core.options import parse
from pytest_stageflow.readers.files import Overlay
from pytest_stageflow.results.drift.edits import LiveSetup
from pytest_stageflow.results.snapshots import SetupTexts
from pytest_stageflow.suite.datasets import dataset_files
from pytest_stageflow.suite.fingerprints import file_fingerprints
from pytest_stageflow.suite.loading import Preparation, read_extended
from pytest_stageflow.suite.spec import ModelSpec, Task

# Of a plugin's or a skill's other files. Larger ones are data, which nobody reads in a diff.
_MOST_BYTES = 100_000


def live_setup(preparation: Preparation) -> LiveSetup:
    """The set-up of a prepared target."""
    folder, model = preparation.suite.path.parent, preparation.model
    keys = _keys(preparation)
    files = {path_from(folder, path): text for path, text in _files(preparation).items()}
    redaction = _Redaction(keys, files, model)
    model_file = path_from(folder, model.where.path) if model and model.where else None
    texts = SetupTexts(
        keys=redaction.hide(to_jsonable_python(plain(keys), fallback=str)),
        files={name: redaction.hide(files[name]) for name in sorted(files)},
        model_file=model_file if model_file in files else None,
    )
    listed = tuple(path_from(folder, path) for path in preparation.copied_folders)
    return LiveSetup(texts, keys, files, folder, listed, redaction.reveal)


def source_fingerprints(preparation: Preparation) -> dict[str, str]:
    """Of the files that the user writes for a suite, by their paths from the rootdir."""
    suite = preparation.suite
    # The suite is read again only if it has to be, since one with inline cases may be large.
    own = read_extended(suite.path)[1] if suite.spec.extends else [suite.path]
    files = [*preparation.files, *own]
    files += dataset_files(suite.spec.dataset, suite.place_of("dataset"))
    files += [rule.where.path for rule in suite.rules if rule.where]
    return file_fingerprints(files, suite.settings.root)


def _keys(preparation: Preparation) -> LocatedDict:
    """The suite's keys that reach the target, with the model as it was settled."""
    suite, model = preparation.suite, preparation.model
    keys = LocatedDict(suite.where)
    target = LocatedDict(suite.place_of("target"))
    for key, value in suite.spec.target.items():
        if key != "model" or model is None:
            target.put(key, value, place(suite.spec.target, key, target.where))
    keys.put("target", target, target.where)
    for key in ("task", "conversation"):
        if key in suite.keys:
            keys.put(key, suite.keys[key], suite.place_of(key))
    if model is not None:
        where = model.where or Location(suite.path)
        written = model.model_dump(exclude_defaults=True, exclude={"params"})
        keys.put("model", written if len(written) > 1 else model.name, where)
        keys.put("model.params", model.params, where)
    return keys


def _files(preparation: Preparation) -> dict[Path, str]:
    """The files that can be given an earlier text. Code that was imported or is run cannot."""
    suite, model = preparation.suite, preparation.model
    files = {}
    for path in preparation.copied_files:
        with suppress(OSError, UnicodeDecodeError):
            if path.stat().st_size <= _MOST_BYTES and "\0" not in (text := path.read_text("utf-8")):
                files[path] = text
    read = preparation.overlay.read
    files |= {path: text for path, text in read.items() if path in preparation.files}
    if suite.keys.get("task"):
        of_task = Overlay()
        with of_task.in_force():
            parse(Task, suite.keys["task"], suite.where)
        files |= of_task.read
    if model is not None and model.is_scripted:
        files.pop(model.script_file, None)  # a script stands for the provider
    return files


class _Redaction:
    """The secrets in one set-up. Its `LiveSetup` owns it, and it is only read once made."""

    def __init__(self, keys: LocatedDict, files: dict[str, str], model: ModelSpec | None) -> None:
        secrets = self._secrets = Secrets()
        secrets.learn_environment()
        if model is not None:
            secrets.learn_model(model, model.params)
        self._learn([keys, *files.values()])
        # A prompt may itself say "[redacted password]".
        self._users_own = set(PLACEHOLDER.findall(repr([keys, files])))
        # Texts are hidden line by line, so that their lines keep their numbers.
        for value, name in secrets.names.items():
            for line in value.split("\n") if "\n" in value else ():
                secrets.learn(name, line)

    def _learn(self, data: Any, key: str = "") -> None:
        if isinstance(data, dict):
            for name, value in data.items():
                self._learn(value, str(name))
        elif isinstance(data, list):
            for before, value in zip(["", *data], data, strict=False):
                # On a command line, a value follows the flag that names it.
                is_flag = isinstance(before, str) and re.fullmatch(r"--[\w-]+", before)
                self._learn(value, before if is_flag else "")
        elif isinstance(data, str):
            for found in find_secrets(data):
                self._secrets.learn(found.name, found.value)
            if holds_credential(key, data):
                self._secrets.learn(key, data.removeprefix("Bearer "))

    def hide(self, data: Any, key: str = "") -> Any:
        if isinstance(data, dict):
            return {name: self.hide(value, name) for name, value in data.items()}
        if isinstance(data, list):
            return [self.hide(value) for value in data]
        if not isinstance(data, str):
            return data
        lines = data.split("\n")
        hidden = self._secrets.hide(lines)
        if hidden == lines and holds_credential(key, data):  # too short to be sought in texts
            hidden = [placeholder(key)] * len(lines)
        return "\n".join(hidden)

    def reveal(self, stored: str) -> str:
        """A stored text with today's value of each secret. Raises SuiteError if one has none."""

        def value_of(found: re.Match[str]) -> str:
            if found[1] in self._users_own:
                return found[0]
            values = [value for value, name in self._secrets.names.items() if name == found[1]]
            if len(values) != 1:
                raise SuiteError(f"the old set-up held the secret {found[1]}, which was not kept")
            return values[0]

        return PLACEHOLDER.sub(value_of, stored)
