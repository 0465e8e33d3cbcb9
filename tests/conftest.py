"""Fixtures for all tests.

pytest loads this file in every run from the root, even one that only wants an example. So it
imports nothing heavy, and nothing of the `test` extra, until tests are known to be wanted.
"""

import contextlib
import os
import signal
import socket
import sys
from importlib import metadata
from pathlib import Path
from unittest import mock

import pytest
from loopback import ANTHROPIC, ANTHROPIC_KEY, OPENAI, OPENAI_KEY, Server
from packaging.requirements import Requirement

EXAMPLES = Path(__file__).parents[1] / "examples" / "evals"
INHERITED = ("PATH", "LANG", "SYSTEMROOT", "TMPDIR", "PYTEST_CURRENT_TEST")


def wants_only_an_example(config):
    """Whether this is `pytest -k NAME` or `-k "NAME and ..."`, with the name of an example."""
    words = config.option.keyword.split()
    if not words or "or" in words or config.args_source != pytest.Config.ArgsSource.TESTPATHS:
        return False
    return any(path.name == f"{words[0]}.eval.yaml" for path in EXAMPLES.rglob("*.eval.yaml"))


def missing_test_packages():
    for requirement in map(Requirement, metadata.requires("pytest-stageflow")):
        if requirement.marker and requirement.marker.evaluate({"extra": "test"}):
            try:
                metadata.distribution(requirement.name)
            except metadata.PackageNotFoundError:
                yield requirement.name


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests that are marked slow")


def pytest_configure(config):
    if wants_only_an_example(config):
        return
    # An error, since skipping the tests that need a package would look green.
    if missing := ", ".join(missing_test_packages()):
        raise pytest.UsageError(
            f'the tests need {missing}: run pip install -e ".[test]". '
            "The examples do not: run pytest examples/evals"
        )
    # litellm brings this in, and it swaps a finder in sys.meta_path that pytester would then drop.
    with contextlib.suppress(ImportError):
        import importlib_metadata  # noqa: F401


def pytest_ignore_collect(config):
    return wants_only_an_example(config) or None


def pytest_collection(session):
    """Seed the property tests. With workers, the main process collects nothing and skips this."""
    if wants_only_an_example(session.config):
        return
    from hypothesis import HealthCheck, settings

    settings.register_profile(
        "seeded",
        derandomize=True,
        database=None,
        deadline=None,
        max_examples=150,
        suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
    )
    settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and not item.config.getoption("slow"):
        pytest.skip("slow by nature: add --slow")


def point_models_at(url):
    os.environ.update(OPENAI_API_BASE=f"{url}/v1", ANTHROPIC_API_BASE=url)


@pytest.fixture(scope="session")
def refusing_url():
    """A port that we hold and do not listen on."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


@pytest.fixture(autouse=True)
def own_environment(tmp_path, refusing_url):
    """Every test gets an environment of its own, in which no model answers without `server`."""
    variables = {name: os.environ[name] for name in INHERITED if name in os.environ} | {
        "HOME": str(tmp_path),
        "COLUMNS": "80",
        "OPENAI_API_KEY": OPENAI_KEY,
        "ANTHROPIC_API_KEY": ANTHROPIC_KEY,
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
        "HF_HUB_OFFLINE": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        # Other installed plugins cost each inner run time, and are not under test.
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTEST_PLUGINS": "xdist.plugin,pytest_stageflow.plugin",
    }
    with mock.patch.dict(os.environ, variables, clear=True):
        point_models_at(refusing_url)
        yield


@pytest.fixture(autouse=True)
def without_the_examples_hooks():
    """Collecting the example app puts capture's hooks in. A test's own runs start without them."""
    from pytest_stageflow.capture.in_process import hooks, owners

    were_installed = not owners.RUN.has_ended
    hooks.uninstall()
    yield
    if were_installed:
        hooks.install()


@pytest.fixture(autouse=True)
def litellm_in_process(monkeypatch):
    """The runs in this process share one litellm, where each would spend seconds on its own."""
    monkeypatch.setattr(
        "pytest_stageflow.calls.senders.through_litellm.must_stay_in_process", lambda: True
    )


@pytest.fixture
def ctrl_c_works():
    """A shell starts background jobs with SIGINT ignored, and their children inherit that."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture
def server(own_environment):
    """The server that every model is, for this test."""
    server = Server()
    point_models_at(server.url)
    yield server
    server.close()


@pytest.fixture
def shop(own_environment):
    """A service for an app's tools, at SHOP_URL."""
    from shop import Shop

    with Shop() as service:
        os.environ["SHOP_URL"] = service.url
        yield service
        service.shutdown()


@pytest.fixture
def project(server, monkeypatch, pytester):
    from harness import Project, forget_modules_under

    forget = lambda _: forget_modules_under(pytester.path)  # noqa: E731
    monkeypatch.setattr("_pytest.pytester.SysModulesSnapshot.restore", forget)
    # Inner runs name their plugins by module, but pytest would first search every installed
    # package for an entry point of that name.
    monkeypatch.setattr(
        pytest.PytestPluginManager, "load_setuptools_entrypoints", lambda *_, **__: 0
    )
    return Project(pytester)


@pytest.fixture
def direct_client(project):
    """For tests of workers and processes, where litellm would take seconds to start."""
    project.write("pytest.ini", "[pytest]\nstageflow_client = direct\n")


@pytest.fixture
def bench(tmp_path, monkeypatch):
    from bench import Bench
    from harness import forget_modules_under

    folder = tmp_path / "bench"
    folder.mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setattr("sys.path", list(sys.path))
    yield Bench(folder)
    forget_modules_under(folder)


@pytest.fixture(params=[OPENAI, ANTHROPIC], ids=["openai", "anthropic"])
def model(request):
    """A model id for each wire format."""
    return request.param


@pytest.fixture
def quick_retries(monkeypatch):
    monkeypatch.setattr("pytest_stageflow.calls.retries._FIRST_WAIT_SECONDS", 0.002)
