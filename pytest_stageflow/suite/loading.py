"""A suite file read whole, and the settings that reach it from outside."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from pytest_stageflow.suite.cases import Case
from pytest_stageflow.suite.data import LocatedDict, place
from pytest_stageflow.suite.datasets import read_dataset
from pytest_stageflow.suite.errors import Location, SuiteError, relative
from pytest_stageflow.suite.extends import read_extended
from pytest_stageflow.suite.files import folders_up
from pytest_stageflow.suite.options import parse
from pytest_stageflow.suite.spec import ModelSpec, SuiteSpec
from pytest_stageflow.suite.yaml_reader import read_yaml

_OTHER_TOOLS_KEYS = {"tests", "evalcases", "eval_cases", "execution", "providers", "prompts"}


@dataclass(frozen=True)
class Settings:
    """What the command line and the ini file say."""

    root: Path
    suite_patterns: tuple[str, ...]
    model: str | None = None
    judge: str | None = None
    ini_model: str | None = None
    ini_judge: str | None = None
    repeats: int | None = None
    concurrency: int | None = None
    allow_real_tools: bool = False
    report_files: tuple[Path, ...] = ()


@dataclass
class Suite:
    id: str
    path: Path
    spec: SuiteSpec
    cases: list[Case]
    settings: Settings
    where: Location
    keys: Any = None  # as the file has them; a test's own check has no file
    warnings: list[SuiteError] = field(default_factory=list)

    @cached_property
    def relative_path(self) -> str:
        return relative(self.path, self.settings.root)

    @property
    def repeats(self) -> int:
        return self.settings.repeats or self.spec.defaults.repeats

    @property
    def concurrency(self) -> int:
        return self.settings.concurrency or self.spec.defaults.concurrency

    def place_of(self, key: str) -> Location:
        return place(self.keys, key, self.where)

    @cached_property
    def manifest(self) -> Path | None:
        """The nearest `stageflow.yaml`."""
        folders = folders_up(self.path.parent, self.settings.root)
        files = (folder / "stageflow.yaml" for folder in folders)
        return next((path for path in files if path.is_file()), None)

    def model(self, own: ModelSpec | None) -> ModelSpec:
        settings = self.settings
        if model := self._first(settings.model, self.spec.defaults.model, own, settings.ini_model):
            return model
        fix = "set model in the target, the ini key stageflow_model, or --eval-model=ID"
        raise SuiteError("the target has no model", fix)

    def judge(self, own: ModelSpec | None) -> ModelSpec:
        settings = self.settings
        if judge := self._first(settings.judge, own, self.spec.defaults.judge, settings.ini_judge):
            return judge
        fix = "set defaults.judge, the ini key stageflow_judge, or --eval-judge=ID"
        raise SuiteError("this grader needs a judge", fix)

    @cached_property
    def user_model(self) -> ModelSpec:
        settings, defaults = self.settings, self.spec.defaults
        if user := self._first(
            defaults.user_model, settings.judge, defaults.judge, settings.ini_judge
        ):
            return user
        fix = "set defaults.user_model, or a judge"
        raise SuiteError("a simulated user needs a model", fix)

    def _first(self, *choices: ModelSpec | str | None) -> ModelSpec | None:
        model = self._named(choices)
        if model is not None and model.is_scripted:
            _ = model.script  # its mistakes are collection errors
        return model

    def _named(self, choices: tuple[ModelSpec | str | None, ...]) -> ModelSpec | None:
        for choice in filter(None, choices):
            if isinstance(choice, ModelSpec):
                return choice
            return foreign_model(choice, Location(self.settings.root / "pytest.ini"))
        keys = read_yaml(self.manifest) if self.manifest else None
        if not isinstance(keys, LocatedDict):
            return None
        return foreign_model(keys.get("model"), place(keys, "model", keys.where))


def foreign_model(value: Any, where: Location) -> ModelSpec | None:
    """A model as we write it, or as Stageflow's files do: `{id: ...}` with keys of their own."""
    if isinstance(value, dict) and "name" not in value:
        value = value.get("id")
    if value is None:
        return None
    return parse(ModelSpec, value if isinstance(value, dict) else {"name": value}, where)


def load_suite(path: Path, settings: Settings) -> Suite:
    keys, _ = read_extended(path)
    _refuse_other_tools_file(keys, path)
    spec = parse(SuiteSpec, keys, Location(path, 1))
    cases = read_dataset(spec.dataset, keys.places["dataset"])
    suite_id = spec.id or re.sub(r"(\.eval)?\.[^.]+$", "", path.name)
    return Suite(suite_id, path, spec, cases, settings, keys.where, keys)


def _refuse_other_tools_file(keys: LocatedDict, path: Path) -> None:
    target = keys.get("target")
    if isinstance(target, dict) and "kind" in target:
        return
    if _OTHER_TOOLS_KEYS & keys.keys() or not {"target", "dataset", "graders"} & keys.keys():
        fix = "set the ini key stageflow_files to a pattern that leaves it out"
        raise SuiteError("this looks like another tool's file, not a suite", fix, Location(path, 1))
