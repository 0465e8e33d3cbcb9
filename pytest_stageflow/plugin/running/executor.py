"""Hands trials to the engine, and makes pytest's thread wait for their results."""

from collections.abc import Generator
from functools import partial

import pytest

from pytest_stageflow.calls.secrets import Secrets
from pytest_stageflow.core.threads import in_thread
from pytest_stageflow.engine.blame import blame
from pytest_stageflow.engine.followups import FollowUp, repeat_cases
from pytest_stageflow.engine.grader_check.trials import check_graders
from pytest_stageflow.engine.runner import Engine, Renew, RunSettings
from pytest_stageflow.engine.trials import Finished, Trial
from pytest_stageflow.plugin.env_file import with_env_file_advice
from pytest_stageflow.plugin.link import Running
from pytest_stageflow.plugin.running.turns import LookAhead
from pytest_stageflow.plugin.state import RunState
from pytest_stageflow.rules.mutation import mutate
from pytest_stageflow.targets.context import Surroundings

# On an item: the trials that have ended for it. A test with the fixture may have several.
ENDED = pytest.StashKey[list[tuple[Trial, Finished]]]()


class Executor:
    """A plugin of each process that runs trials. It owns the engine, and is for pytest's thread."""

    def __init__(self, config: pytest.Config, state: RunState, secrets: Secrets) -> None:
        self._settings = RunSettings(
            root=config.rootpath,
            run_id=state.id,
            run_secret=state.secret,
            cache_mode=config.option.eval_cache,
            on_miss=config.option.eval_on_miss,
            max_failures=config.option.maxfail or 0,
            is_dry=config.option.eval_dry_run,
            follow_ups=_follow_ups(config),
        )
        self._state = state
        self._link = state.link
        self._secrets = secrets
        self._look_ahead = LookAhead(is_worker=state.is_worker)
        self.engine: Engine | None = None

    def start(self) -> Engine:
        """The engine, whose thread starts on the first call, so that collecting starts none."""
        if self.engine is None:
            self.engine = Engine(self._settings, self._link.send, self._secrets)
            self._link.on_message = self.engine.receive
            self._link.send(Running(True))
        return self.engine

    def run(
        self,
        item: pytest.Item,
        trial: Trial,
        surroundings: Surroundings,
        *,
        inline: bool,
        looks_ahead: bool = False,
        renew: Renew | None = None,
    ) -> Finished:
        """Start the trial, unless it has run ahead, and wait for its result.

        With `looks_ahead`, the trials of the following items start too. For `inline` and `renew`,
        see `Engine.submit`.
        """
        engine = self.start()
        if not engine.has(trial):
            engine.submit([trial], surroundings, inline=inline, renew=renew)
            self._look_ahead.reset()

        def start_later_trials() -> None:
            # Under worksteal another worker may take a queued trial, and would repeat its calls.
            if looks_ahead and self._state.dist != "worksteal":
                later = [each for each in self._look_ahead.trials(item) if not engine.has(each)]
                if later:
                    engine.submit(later, surroundings, inline=False)

        def keep_waiting() -> bool:
            start_later_trials()  # a worker may have been given more items meanwhile
            return not self._link.stopped_by

        start_later_trials()
        finished = engine.wait(trial, keep_waiting, item.session.testsfailed)
        return self._ended(item, trial, finished)

    async def run_async(self, item: pytest.Item, trial: Trial) -> Finished:
        """As `run`, for an async test. Another thread waits, so that the test's loop goes on."""
        engine, failures = self.start(), item.session.testsfailed
        engine.submit([trial], Surroundings(), inline=False)
        wait = partial(engine.wait, trial, lambda: not self._link.stopped_by, failures)
        return self._ended(item, trial, await in_thread(wait))

    def _ended(self, item: pytest.Item, trial: Trial, finished: Finished | None) -> Finished:
        if finished is None:
            if self._link.stopped_by == "interruption":
                raise KeyboardInterrupt
            _stop_after(item)
            pytest.skip("another worker had the last allowed failure")
        if finished.result.has_error:
            finished.result.reason = with_env_file_advice(item.config, finished.result.reason)
        item.stash.setdefault(ENDED, []).append((trial, finished))
        return finished

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self) -> Generator[None, object, object]:
        if self._link.stopped_by == "interruption":
            raise KeyboardInterrupt
        return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> None:
        if self._link.stopped_by == "failures" and self._state.is_worker:
            _stop_after(item)

    def pytest_keyboard_interrupt(self) -> None:
        if self.engine is not None:
            self.engine.halt()

    def close(self) -> None:
        if self.engine is not None:
            self._link.send(Running(False))
            self.engine.close()


def _follow_ups(config: pytest.Config) -> list[FollowUp]:
    """Those that replay an app need all of capture, so they are loaded only if they are wanted."""
    follow_ups: list[FollowUp] = [repeat_cases, blame, mutate, check_graders]
    if config.option.eval_record:
        from pytest_stageflow.engine.proving import prove_recording

        follow_ups.append(prove_recording)
    if config.option.eval_faults:
        from pytest_stageflow.engine.faults.sweep import sweep_faults

        follow_ups.append(sweep_faults)
    return follow_ups


def _stop_after(item: pytest.Item) -> None:
    item.session.shouldfail = item.session.shouldfail or "stopping: another worker failed"
