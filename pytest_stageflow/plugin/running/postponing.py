"""A suite whose app pays for calls as it is imported waits until a trial of it is selected."""

from collections.abc import Generator

import pytest

_NAME = "stageflow-postponing"


def may_select_no_trial(config: pytest.Config) -> bool:
    flags = ("collectonly", "keyword", "markexpr", "deselect", "lf", "showfixtures")
    return any(config.getoption(flag, None) for flag in flags)


class StandIn(pytest.Item):
    """Has a trial's name, marks and keywords, for pytest to select by."""

    def __init__(self, name: str, parent: pytest.Collector) -> None:
        super().__init__(name, parent, nodeid=f"{parent.nodeid}::{name}")
        plugins = self.config.pluginmanager
        if not plugins.has_plugin(_NAME):
            plugins.register(_Postponing(), _NAME)
        plugin = plugins.get_plugin(_NAME)
        assert plugin is not None
        plugin.names.add(self.nodeid)

    def runtest(self) -> None:
        pytest.fail("this trial was selected after its suite had been passed over", pytrace=False)


class _Postponing:
    def __init__(self) -> None:
        self.names: set[str] = set()  # of all stand-ins, selected or not

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> Generator[None, None, None]:
        yield
        if config.option.collectonly:
            return
        for file in dict.fromkeys(item.parent for item in items if isinstance(item, StandIn)):
            assert isinstance(file, pytest.Collector)
            report = file.ihook.pytest_make_collect_report(collector=file)
            if report.failed:
                file.ihook.pytest_collectreport(report=report)
            items[:] = self._replaced(items, file, {each.nodeid: each for each in report.result})

    def _replaced(
        self, items: list[pytest.Item], file: pytest.Collector, trials: dict[str, pytest.Item]
    ) -> list[pytest.Item]:
        kept = []
        for item in items:
            if item.parent is not file:
                kept.append(item)
            elif trial := trials.get(item.nodeid):
                trial.own_markers += item.own_markers  # a conftest may have marked it
                kept.append(trial)
        return kept + [trial for name, trial in trials.items() if name not in self.names]
