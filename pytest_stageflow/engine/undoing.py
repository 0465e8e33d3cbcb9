"""A plan whose target has some of the edits since the baseline undone."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pytest_stageflow.calls.store.recordings import Recording
from pytest_stageflow.core.data import LocatedDict, place
from pytest_stageflow.core.errors import SuiteError
from pytest_stageflow.core.options import parse
from pytest_stageflow.engine.planning.plans import CasePlan, History, Plan, prepared_target
from pytest_stageflow.readers.files import Overlay
from pytest_stageflow.results.drift.blame import Unit
from pytest_stageflow.results.drift.edits import mix
from pytest_stageflow.suite.loading import Preparation, Suite
from pytest_stageflow.suite.spec import Conversation, Task

# Past this many edits, trying each one alone would take longer than the search.
_MOST_TRIED_ALONE = 100


class Undoer:
    """Builds a plan's earlier and mixed set-ups, in memory and in a scratch folder.

    It lasts for one search. Its methods read files, so they are called on a thread, one at a time.
    """

    def __init__(self, plan: Plan, history: History, cases: Sequence[CasePlan], scratch: Path):
        self._plan = plan
        self._history = history
        self._cases = cases
        self._scratch = scratch

    def units(self) -> list[Unit]:
        """Each edit alone, except those that leave a broken set-up if they are parted.

        A template's `{% if %}` and `{% endif %}` are such a pair.
        """
        edits = mix(self._history.old, self._history.now).edits
        every = frozenset(range(len(edits)))
        if any(edit.key == "target" for edit in edits):  # its kind has changed
            return [every]
        units = [frozenset([position]) for position in sorted(every)]
        if len(units) > _MOST_TRIED_ALONE:
            return units
        free = [unit for unit in units if self._builds(unit) and self._builds(every - unit)]
        tied = every.difference(*free)
        return [*free, tied] if tied else free

    def _builds(self, undone: frozenset[int]) -> bool:
        try:
            self.plan(undone)
        except (SuiteError, OSError):
            return False
        return True

    def plan(self, undone: frozenset[int]) -> Plan:
        """The plan with these edits undone. Raises SuiteError if that leaves a broken set-up."""
        if not undone:
            return replace(self._plan, recording=Recording([]))
        now = self._history.now
        mixture = mix(self._history.old, now, undone)
        paths = {name: Path(os.path.normpath(now.folder / name)) for name in mixture.files}
        texts = {paths[n]: text for n, text in mixture.files.items() if text != now.files.get(n)}
        unchanged = [paths[name] for name in now.files if paths[name] not in texts]
        overlay = Overlay(texts, unchanged, self._scratch)
        with overlay.in_force():
            preparation = Preparation(self._suite(mixture.keys), overlay=overlay)
        target = prepared_target(preparation, self._history.registry)
        for own in self._cases:
            target.check(own.case, preparation)
        return replace(self._plan, preparation=preparation, target=target, recording=Recording([]))

    def _suite(self, keys: dict[str, Any]) -> Suite:
        suite, live = self._plan.suite, self._history.now.keys
        target = LocatedDict(keys["target"].where)
        for key, value in keys["target"].items():
            target.put(key, value, place(keys["target"], key, target.where))
        has_own_model = suite.has_own_model
        if "model" in keys:
            where = place(keys, "model", suite.where)
            if any(keys.get(key) != live.get(key) for key in ("model", "model.params")):
                model = LocatedDict(getattr(keys["model"], "where", where))
                is_only_an_id = isinstance(keys["model"], str)
                model.update({"name": keys["model"]} if is_only_an_id else keys["model"])
                model["params"] = keys.get("model.params", {})
                target.put("model", model, where)
                has_own_model = True  # so that it wins over --eval-model
            elif "model" in suite.spec.target:
                target.put("model", suite.spec.target["model"], where)
        update: dict[str, Any] = {"target": target}
        if "task" in keys or "task" in live:
            update["task"] = parse(Task, keys.get("task", {}), suite.where)
        update["conversation"] = parse(Conversation, keys.get("conversation", {}), suite.where)
        spec = suite.spec.model_copy(update=update)
        return replace(suite, spec=spec, has_own_model=has_own_model)
