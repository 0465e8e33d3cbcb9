import contextlib
import os
from unittest import mock

import pytest
from harness import ANTHROPIC, ANTHROPIC_KEY, OPENAI, OPENAI_KEY, Project, forget_modules_under
from hypothesis import HealthCheck, settings
from loopback import Server

# litellm brings this in, and it swaps a finder in sys.meta_path that pytester would then drop.
with contextlib.suppress(ImportError):
    import importlib_metadata  # noqa: F401

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=150,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")

INHERITED = ("PATH", "LANG", "SYSTEMROOT", "TMPDIR", "PYTEST_CURRENT_TEST")


@pytest.fixture(autouse=True)
def server(tmp_path):
    """Every test gets an environment of its own, in which every model is this server."""
    server = Server()
    environment = {name: os.environ[name] for name in INHERITED if name in os.environ} | {
        "HOME": str(tmp_path),
        "COLUMNS": "80",
        "OPENAI_API_BASE": f"{server.url}/v1",
        "OPENAI_API_KEY": OPENAI_KEY,
        "ANTHROPIC_API_BASE": server.url,
        "ANTHROPIC_API_KEY": ANTHROPIC_KEY,
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
        "HF_HUB_OFFLINE": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        # Other installed plugins cost each inner run time, and are not under test.
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTEST_PLUGINS": "xdist.plugin,pytest_stageflow.plugin",
    }
    with mock.patch.dict(os.environ, environment, clear=True):
        yield server
    server.close()


@pytest.fixture
def project(server, monkeypatch, pytester):
    forget = lambda _: forget_modules_under(pytester.path)  # noqa: E731
    monkeypatch.setattr("_pytest.pytester.SysModulesSnapshot.restore", forget)
    return Project(pytester)


@pytest.fixture(params=[OPENAI, ANTHROPIC], ids=["openai", "anthropic"])
def model(request):
    """A model id for each wire format."""
    return request.param


@pytest.fixture
def quick_retries(monkeypatch):
    monkeypatch.setattr("pytest_stageflow.models.faults._FIRST_WAIT_SECONDS", 0.002)
