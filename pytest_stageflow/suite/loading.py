"""A suite file read whole, with its variants and settings, and what preparing it finds out."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from pytest_stageflow.core import limits
from pytest_stageflow.core.cases import Case
from pytest_stageflow.core.data import LocatedDict, LocatedList, place, show
from pytest_stageflow.core.errors import Location, SuiteError, errors_at, relative
from pytest_stageflow.core.options import parse
from pytest_stageflow.readers.files import Overlay, collecting_warnings, folders_up, require_file
from pytest_stageflow.readers.yaml_reader import count_yaml, read_yaml
from pytest_stageflow.suite.datasets import read_dataset, too_many_cases
from pytest_stageflow.suite.fields import beside
from pytest_stageflow.suite.rules import Mutation, Mutator, Prompt, Rule, read_rules
from pytest_stageflow.suite.spec import ModelSpec, SuiteSpec
from pytest_stageflow.suite.templates import Template


def read_extended(path: Path, above: tuple[Path, ...] = ()) -> tuple[LocatedDict, list[Path]]:
    """The merged keys, and every file that they came from."""
    own = read_yaml(path)
    if own is None:
        raise SuiteError("the file is empty", "add target, dataset and graders", Location(path, 1))
    if not isinstance(own, LocatedDict):
        fix = "write target, dataset and graders; if it is no suite, narrow stageflow_files"
        raise SuiteError("the file holds no mapping of keys", fix, Location(path, 1))
    if own.get("extends") is None:
        return own, [path]
    where = own.places["extends"]
    if not isinstance(own["extends"], str):
        raise SuiteError('"extends" must be a path', "name one YAML file", where)
    base_path = beside(own["extends"], where)
    if base_path.resolve() in (*above, path.resolve()):
        raise SuiteError(f"{base_path.name} ends up extending itself", "break the circle", where)
    with errors_at(where):
        base, files = read_extended(require_file(base_path), (*above, path.resolve()))
    base.pop("id", None)  # it names the recording, which two suites must not share
    merged = merge(base, own)
    if isinstance(base.get("graders"), list) and isinstance(own.get("graders"), list):
        merged["graders"] = _merge_graders(base["graders"], own["graders"])
    return merged, [path, *files]


def merge(base: Any, own: Any) -> Any:
    """Merge mappings key by key, at any depth. For anything else, `own` replaces `base`."""
    if not isinstance(base, LocatedDict) or not isinstance(own, LocatedDict):
        return own
    # A target of another kind, or a schema in a file, shares no keys with what it replaces.
    if own.get("kind", base.get("kind")) != base.get("kind") or ["file"] in (list(base), list(own)):
        return own
    merged = LocatedDict(own.where)
    for source in (base, own):
        for key, value in source.items():
            merged.put(key, merge(merged.get(key), value), source.places[key])
    return merged


def _merge_graders(base: LocatedList, own: LocatedList) -> LocatedList:
    """A grader with an inherited id overrides that one in place. The others are appended."""
    merged = LocatedList(own.where)
    merged += base
    merged.places = dict(base.places)
    inherited = {_id(grader): index for index, grader in enumerate(base) if _id(grader)}
    for number, grader in enumerate(own):
        index = inherited.pop(_id(grader), len(merged))
        if index == len(merged):
            merged.append(grader)
        elif grader.get("type", base[index].get("type")) == base[index].get("type"):
            merged[index] = merge(base[index], grader)
        else:
            merged[index] = grader
        merged.places[index] = own.places[number]
    return merged


def _id(grader: Any) -> str:
    return str(grader.get("id") or "") if isinstance(grader, dict) else ""


_OTHER_TOOLS_KEYS = {"tests", "evalcases", "eval_cases", "execution", "providers", "prompts"}


@dataclass(frozen=True)
class Settings:
    """What the command line and the ini file say."""

    root: Path
    suite_patterns: tuple[str, ...]
    model: str | None = None
    compared_models: tuple[str, ...] = ()
    margin: float | None = None  # by which a cheaper variant may be worse
    judge: str | None = None
    user_model: str | None = None
    ini_model: str | None = None
    ini_judge: str | None = None
    prefers_direct: bool = False  # for models that name no client, where it can call them
    repeats: int | None = None
    concurrency: int | None = None
    allow_real_tools: bool = False
    saves_baseline: bool = False
    allows_extra_repeats: bool = True
    adaptive: bool | None = None  # None: as each suite says
    mutates: bool = False
    mutators: tuple[Mutator, ...] = ("delete",)
    blames: bool = False
    checks_graders: bool = False
    only_fault: str | None = None  # the one that --eval-fault names, such as "2:length"
    only_replays: bool = False  # --eval-cache=only
    records: bool = False
    has_max_cost: bool = False
    min_rule_coverage: float | None = None
    report_files: tuple[Path, ...] = ()
    # Whether the suite can see a fixture of this name. Only pytest's collection can tell.
    has_fixture: Callable[[str], bool] | None = None


@dataclass(frozen=True)
class Suite:
    """A suite as it was loaded, or one variant of it. It never changes, so any thread may read it.

    What is found out later, such as warnings and prompts, goes to a `Preparation`.
    """

    id: str
    path: Path
    spec: SuiteSpec
    cases: Sequence[Case]
    settings: Settings
    where: Location
    keys: Any = None  # the file's mapping, with line numbers; None for the fixture's checks
    variant: str | None = None
    has_own_model: bool = False  # the variant names a model, which wins over --eval-model
    load_warnings: Sequence[SuiteError] = ()  # about how its files were read

    @cached_property
    def rules(self) -> list[Rule]:
        return read_rules(self.spec.rules, self.place_of("rules"))

    def file_beside(self, suffix: str) -> Path:
        """The path of one of the suite's own files, such as its baseline."""
        return self.path.with_name(self.id + suffix)

    @cached_property
    def relative_path(self) -> str:
        return relative(self.path, self.settings.root)

    @property
    def repeats(self) -> int:
        return self.settings.repeats or self.spec.defaults.repeats

    @property
    def has_extra_repeats(self) -> bool:
        return self.settings.allows_extra_repeats and self.spec.defaults.extra_repeats

    @property
    def wants_adaptive(self) -> bool:
        if self.settings.adaptive is None:
            return self.spec.defaults.adaptive
        return self.settings.adaptive

    @property
    def concurrency(self) -> int:
        return self.settings.concurrency or self.spec.defaults.concurrency

    @property
    def is_first_variant(self) -> bool:
        """Also true of a suite that has no variants."""
        return self.variant == next(iter(self.spec.variants or ()), None)

    def place_of(self, key: str) -> Location:
        """Where a top-level key was written."""
        return place(self.keys, key, self.where)

    @cached_property
    def manifest(self) -> Path | None:
        """The nearest `stageflow.yaml`."""
        folders = folders_up(self.path.parent, self.settings.root)
        files = (folder / "stageflow.yaml" for folder in folders)
        return next((path for path in files if path.is_file()), None)

    def target_model(self, own: ModelSpec | None) -> ModelSpec:
        """The model under test. Flags and defaults win over `own`, the target's."""
        settings = self.settings
        choices = (settings.model, self.spec.defaults.model, own, settings.ini_model)
        if model := self._first(own if self.has_own_model else None, *choices):
            return model
        fix = "set model in the target, the ini key stageflow_model, or --eval-model=ID"
        raise SuiteError("the target has no model", fix)

    def judge_if_any(self, own: ModelSpec | None) -> ModelSpec | None:
        settings = self.settings
        return self._first(settings.judge, own, self.spec.defaults.judge, settings.ini_judge)

    def judge(self, own: ModelSpec | None) -> ModelSpec:
        """The judge of a grader that names `own`. Only --eval-judge wins over that."""
        if judge := self.judge_if_any(own):
            return judge
        fix = "set defaults.judge, the ini key stageflow_judge, or --eval-judge=ID"
        raise SuiteError("this grader needs a judge", fix)

    @cached_property
    def user_model(self) -> ModelSpec:
        """The model that plays a simulated user."""
        settings, defaults = self.settings, self.spec.defaults
        judges = (settings.judge, defaults.judge, settings.ini_judge)
        if user := self._first(settings.user_model, defaults.user_model, *judges):
            return user
        fix = "set defaults.user_model, --eval-user-model=ID, or a judge"
        raise SuiteError("a simulated user needs a model", fix)

    def _first(self, *choices: ModelSpec | str | None) -> ModelSpec | None:
        """The first model that is given, or else the manifest's."""
        model = next(filter(None, choices), None)
        if isinstance(model, str):
            model = foreign_model(model, Location(self.settings.root / "pytest.ini"))
        elif model is None and self.manifest:
            keys = read_yaml(self.manifest)
            if isinstance(keys, LocatedDict):
                model = foreign_model(keys.get("model"), place(keys, "model", keys.where))
        if model is not None and model.is_scripted:
            _ = model.script_file, model.script  # read now, so mistakes are collection errors
        return model


def foreign_model(value: Any, where: Location) -> ModelSpec | None:
    """A model as we write it, or as Stageflow's files do: `{id: ...}` with keys of their own."""
    if isinstance(value, dict) and "name" not in value:
        value = value.get("id")
    if value is None:
        return None
    return parse(ModelSpec, value if isinstance(value, dict) else {"name": value}, where)


def load_suite(path: Path, settings: Settings, *, is_draft: bool = False) -> Suite:
    """Read and validate a suite file. A draft, for the `rules` commands, may have no cases yet."""
    with collecting_warnings([]) as warnings:
        if count_yaml(path, "dataset", enough=limits.TRIALS + 1) > limits.TRIALS:
            raise too_many_cases(Location(path))
        keys, _ = read_extended(path)
        _refuse_other_tools_file(keys, path)
        if is_draft and keys.get("dataset") is None:
            keys.put("dataset", [], keys.where)
        spec = parse(SuiteSpec, keys, Location(path, 1))
        cases = read_dataset(
            spec.dataset,
            keys.places["dataset"],
            is_draft=is_draft,
            trials_per_case=_fewest_trials_per_case(spec, settings),
        )
    suite_id = spec.id or re.sub(r"(\.eval)?\.[^.]+$", "", path.name)
    return Suite(
        suite_id, path, spec, cases, settings, keys.where, keys, load_warnings=tuple(warnings)
    )


def _fewest_trials_per_case(spec: SuiteSpec, settings: Settings) -> int:
    variants = list(spec.variants.values()) if isinstance(spec.variants, dict) else []
    kinds = [target.get("kind") for target in (spec.target, *variants) if isinstance(target, dict)]
    # A recorded case has as many repeats as it has outputs.
    repeats = 1 if "recorded" in kinds else settings.repeats or spec.defaults.repeats
    return repeats * max(len(variants), 1)


def _refuse_other_tools_file(keys: LocatedDict, path: Path) -> None:
    target = keys.get("target")
    if isinstance(target, dict) and "kind" in target:
        return
    if _OTHER_TOOLS_KEYS & keys.keys() or not {"target", "dataset", "graders"} & keys.keys():
        fix = "set the ini key stageflow_files to a pattern that leaves it out"
        raise SuiteError("this looks like another tool's file, not a suite", fix, Location(path, 1))


def variants_of(suite: Suite) -> list[Suite]:
    """A suite for each variant, or the suite itself if it has none."""
    given, where = suite.spec.variants, suite.place_of("variants")
    if given is None:
        return [suite]
    if not isinstance(given, dict) or not given:
        fix = "write it like {current: {}, cheaper: {model: ID}}"
        raise SuiteError('"variants" must map names to overrides', fix, where)
    return [_variant(suite, name, own, place(given, name, where)) for name, own in given.items()]


def _variant(suite: Suite, name: str, overrides: Any, where: Location) -> Suite:
    if not name.strip() or not name.isprintable() or re.search(r"::|[\[\]]", name):
        fix = 'use a name without "::", "[" and "]"'
        raise SuiteError(f"{show(name)} cannot be part of a test's id", fix, where)
    overrides = LocatedDict(where) if overrides is None else overrides
    if not isinstance(overrides, LocatedDict):
        fix = "give keys of the target, such as {model: ID}"
        raise SuiteError(f'variant "{name}" is not a mapping', fix, where)
    base = suite.spec.target
    target = _without_nulls(merge(base, overrides), base)
    return replace(
        suite,
        spec=suite.spec.model_copy(update={"target": target}),
        variant=name,
        has_own_model=overrides.get("model") is not None,
    )


def _without_nulls(target: LocatedDict, base: Any) -> LocatedDict:
    """`null` takes a key away. A key that was never there stays, so a typo in it is found."""
    kept = LocatedDict(target.where)
    for key, value in target.items():
        was_there = isinstance(base, dict) and key in base
        if key in ("params", "args") and was_there and isinstance(value, LocatedDict):
            value = _without_nulls(value, base[key])
        if value is not None or not was_there:
            kept.put(key, value, target.places[key])
    return kept


_JINJA_COMMENT = re.compile(r"\{#.*?#\}", re.DOTALL)


@dataclass
class Preparation:
    """The one object that targets, graders and planning write their findings to.

    Each variant and each mutant has its own, which its `Plan` owns. It is filled during collection,
    on pytest's thread, and only read after that.
    """

    suite: Suite
    mutation: Mutation | None = None  # for a mutant: what to change in every prompt
    warnings: list[SuiteError] = field(default_factory=list)
    files: set[Path] = field(default_factory=set)  # those read, so that drift reports can name them
    overlay: Overlay = field(default_factory=Overlay)  # in force while the target is prepared
    # Plugins and skills, and the files of those and of hooks, which are used as a trial runs.
    copied_folders: list[Path] = field(default_factory=list)
    copied_files: set[Path] = field(default_factory=set)
    prompts: list[Prompt] = field(default_factory=list)  # what rules may quote
    model: ModelSpec | None = None  # the model under test, if the plugin is what calls it

    def choose_model(self, own: ModelSpec | None) -> ModelSpec:
        """Settle the model under test, given the one that the target names, and note it."""
        self.model = self.suite.target_model(own)
        return self.model

    def note_copied(self, folders: Iterable[Path], files: Iterable[Path]) -> None:
        """Note the files that a trial copies or runs, and the folders in which they were found."""
        self.copied_folders += folders
        self.copied_files.update(files)
        self.files.update(self.copied_files)

    def prompt(self, text: str, where: Location | None) -> str:
        """Note a text for the model under test, and return what to send: a mutant's differs."""
        self.prompts.append(Prompt(text, where or self.suite.where))
        return text if self.mutation is None else self.mutation.applied_to(text)

    def prompt_template(self, template: Template) -> Template:
        """As `prompt`, for a template."""
        text = self.prompt(template.source, template.where)
        # A comment never reaches the model. Its line ends stay, so that lines keep their numbers.
        sent = _JINJA_COMMENT.sub(lambda found: "\n" * found[0].count("\n"), template.source)
        self.prompts[-1] = Prompt(sent, template.where)
        return template if text == template.source else Template(text, template.where)
