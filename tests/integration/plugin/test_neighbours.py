"""Trials beside other pytest plugins. Each test loads the real one."""

import json

import pytest
from harness import OPENAI, cases
from loopback import Fail

ASYNCIO = ("-p", "pytest_asyncio.plugin", "-o", "asyncio_default_fixture_loop_scope=session")
ANYIO = ("-p", "anyio.pytest_plugin")
SOCKET = ("-p", "pytest_socket")
RERUNS = ("-p", "pytest_rerunfailures")
APP = {"kind": "python", "call": "app.py:answer"}
TAKING_TURNS = "trials run one at a time"


def test_an_installed_plugins_autouse_fixture_applies_and_is_named(project):
    project.write(
        "site-packages/tidy.py",
        """
        import pytest
        ROWS = []
        @pytest.fixture(autouse=True)
        def fresh_rows(monkeypatch):
            ROWS.clear()
        """,
    )
    project.pytester.syspathinsert(project.path / "site-packages")
    project.write(
        "app.py",
        """
        from tidy import ROWS
        def answer(input):
            ROWS.append(input)
            return input if ROWS == [input] else "shared"
        """,
    )
    project.suite(target=APP, dataset=cases(4))
    run = project.run("-p", "tidy")
    assert run.outcomes == {"passed": 4}
    assert run.words.count(f'{TAKING_TURNS}, since the fixture "fresh_rows" is') == 1


def test_only_a_fixture_that_sets_the_environment_or_the_clock_holds_up_builtin_targets(project):
    project.write(
        "conftest.py",
        """
        import freezegun, pytest
        @pytest.fixture(autouse=True)
        def harmless(): pass
        @pytest.fixture(autouse=True)
        def clock():
            with freezegun.freeze_time("2025-03-01"):
                yield
        @pytest.fixture(autouse=True)
        def region(monkeypatch):
            monkeypatch.setenv("REGION", "north")
        """,
    )
    project.suite(dataset=cases(2, output="question"), target={"kind": "recorded"})
    words = project.run(subprocess=True).words  # freezegun is slow in a process with many modules
    assert f'{TAKING_TURNS}, since the fixtures "clock", "region" are' in words


def test_trials_overlap_with_other_plugins_merely_installed(project):
    project.write(
        "app.py",
        """
        import threading
        together = threading.Barrier(3, timeout=20)
        def answer(input):
            together.wait()
            return input
        """,
    )
    project.suite(target=APP, dataset=cases(3))
    run = project.run(*ASYNCIO, *ANYIO, *SOCKET, *RERUNS, "-p", "time_machine")
    assert run.outcomes == {"passed": 3}
    assert TAKING_TURNS not in run.words


@pytest.mark.parametrize("scope", ["function", "module"])
@pytest.mark.parametrize("keyword", ["def", "async def"])
def test_targets_and_graders_see_a_fixtures_context_variables(project, scope, keyword):
    project.write(
        "app.py",
        f"""
        import contextvars
        TENANT = contextvars.ContextVar("tenant", default="nobody")
        {keyword} answer(input):
            seen = TENANT.get()
            TENANT.set("left over")
            return seen
        {keyword} check(output, case):
            return output.final_reply == TENANT.get() == case.input
        """,
    )
    project.write(
        "conftest.py",
        f"""
        import app, pytest
        @pytest.fixture(scope="{scope}", autouse=True)
        def tenant(request):
            token = app.TENANT.set(request.path.name[0])
            yield
            app.TENANT.reset(token)
        """,
    )
    graders = [{"type": "python", "call": "app.py:check"}]
    for name in "ab":
        defaults = {"repeats": 3, "concurrency": 2}
        project.suite(
            name, target=APP, dataset=[{"input": name}], graders=graders, defaults=defaults
        )
    assert project.run().outcomes == {"passed": 6}


POOL = """
    import asyncio, app, pytest, pytest_asyncio
    @{decorator}
    async def pool():
        app.TENANT.set("acme")
        yield asyncio.get_running_loop()
        open("closed", "w").close()
"""
USES_POOL = """
    import asyncio, contextvars
    TENANT = contextvars.ContextVar("tenant")
    started = []
    async def answer(input, pool):
        started.append(input)
        while len(started) < {together}:
            await asyncio.sleep(0.01)
        assert pool is asyncio.get_running_loop() and TENANT.get() == "acme"
        return input
"""


@pytest.mark.parametrize("scope", ["function", "module", "session"])
@pytest.mark.parametrize(
    ("decorator", "flags"),
    [
        ("pytest_asyncio.fixture(scope={0!r}, loop_scope={0!r})", (*ASYNCIO, *ANYIO)),
        ("pytest.fixture(scope={0!r})", (*ASYNCIO, *ANYIO, "--asyncio-mode=auto")),
        ("pytest.fixture(scope={0!r})", (*ASYNCIO, *ANYIO)),
    ],
    ids=["asyncio-strict", "asyncio-auto", "anyio"],
)
def test_an_async_target_runs_on_its_fixtures_loop(project, decorator, flags, scope):
    project.write("conftest.py", POOL.format(decorator=decorator.format(scope)))
    project.write("app.py", USES_POOL.format(together=1 if scope == "function" else 3))
    for name in "ab":
        project.suite(name, target=APP, dataset=cases(3), defaults={"timeout_ms": 10_000})
    assert project.run(*flags).outcomes == {"passed": 6}
    assert (project.path / "closed").exists()


def test_an_async_fixture_that_an_ordinary_test_set_up_keeps_its_loop(project):
    backend = '    @pytest.fixture(scope="session")\n    def anyio_backend(): return "asyncio"\n'
    project.write("conftest.py", POOL.format(decorator='pytest.fixture(scope="session")') + backend)
    project.write("app.py", USES_POOL.format(together=1))
    project.write("a_test.py", "async def test_first(anyio_backend, pool): pass")
    project.suite(target=APP)
    assert project.run(*ANYIO).outcomes == {"passed": 2}


def test_extra_repeats_get_the_loop_of_their_own_fixtures(project):
    project.write(
        "conftest.py", POOL.format(decorator='pytest_asyncio.fixture(loop_scope="function")')
    )
    project.write("app.py", USES_POOL.format(together=1))
    project.suite(target=APP, defaults={"repeats": 3})
    assert project.run(*ASYNCIO, "--eval-save-baseline").status == 0
    project.write("app.py", USES_POOL.format(together=1).replace("return input", "return 'no'"))
    extras = project.run(*ASYNCIO).results["extra_trials"]
    assert {trial["outcome"] for trial in extras} == {"failed"}


def test_code_on_a_fixtures_loop_can_ask_a_model_time_out_and_exit(project):
    project.write(
        "conftest.py",
        f"""
        import asyncio, sys, pytest_asyncio
        from pytest_stageflow import Target

        @pytest_asyncio.fixture(scope="session", loop_scope="session", autouse=True)
        async def wide(): pass
        @pytest_asyncio.fixture(scope="module", loop_scope="module", autouse=True)
        async def narrow(): pass

        class Asks(Target):
            async def run(self, case, context):
                if case.id == "stuck":
                    await asyncio.Event().wait()
                if case.id == "exits":
                    sys.exit(3)
                return await context.chat("{OPENAI}", [{{"role": "user", "content": case.input}}])

        def pytest_stageflow_targets():
            return {{"asks": Asks}}
        """,
    )
    project.suite("a", target={"kind": "asks"})
    dataset = [{"id": name, "input": "question"} for name in ("stuck", "exits")]
    project.suite("b", target={"kind": "asks"}, dataset=dataset[:1], defaults={"timeout_ms": 300})
    project.suite("c", target={"kind": "asks"}, dataset=dataset[1:])
    asks, stuck, exits = project.run(*ASYNCIO).trials
    assert asks["outcome"] == "passed"
    assert 'the fixture "narrow", and "wide" has another' in asks["warnings"][0]
    assert "no answer came in 0.3 s" in stuck["reason"]
    assert "SystemExit: 3" in exits["reason"]


@pytest.mark.parametrize(
    "freeze",
    ["freezegun.freeze_time('2025-03-01')", "time_machine.travel(1740787200, tick=False)"],
    ids=["freezegun", "time-machine"],
)
@pytest.mark.slow
def test_a_frozen_clock_reaches_the_app_and_stops_no_timeout_or_retry(project, server, freeze):
    project.write(
        "conftest.py",
        f"""
        import freezegun, pytest, time_machine
        @pytest.fixture(scope="session", autouse=True)
        def clock():
            with {freeze}:
                yield
        """,
    )
    project.write(
        "app.py",
        """
        import time
        def answer(input):
            time.sleep(60 if input == "question 0" else 0.05)
            return f"{input} at {time.time():.0f}"
        """,
    )
    project.suite("a", target=APP, dataset=cases(2), defaults={"timeout_ms": 3000})
    project.suite("b", defaults={"retries": 1})
    server.answer = lambda call: Fail(429) if len(server.calls) == 1 else call.last
    # In a new process, litellm is imported while the clock is frozen.
    stuck, slow, retried = project.run(subprocess="freezegun" in freeze).trials
    assert "no answer came in 3 s" in stuck["reason"]
    assert slow["output"]["final_reply"] == "question 1 at 1740787200"
    assert slow["output"]["latency_ms"] >= 50
    assert (retried["outcome"], len(server.calls)) == ("passed", 2)


def test_with_sockets_disabled_replays_work_and_a_call_names_the_cause(project, server):
    project.suite(dataset=cases(2))
    project.run()
    project.suite(dataset=cases(6))
    server.calls.clear()
    run = project.run(*SOCKET, "--disable-socket")
    assert run.outcomes == {"passed": 2, "errors": 4}
    assert "pytest-socket blocked the call" in run.trials[-1]["reason"]
    assert f"{TAKING_TURNS}, since pytest-socket" in run.words
    assert server.calls == []
    allowed = project.run(*SOCKET, "--disable-socket", "--allow-hosts=127.0.0.1")
    assert allowed.outcomes == {"passed": 6}


def test_the_fixture_works_with_sockets_disabled(project):
    check = 'stageflow.check("hello", {"type": "contains", "value": "hello"})'
    project.write("test_it.py", f"def test_it(stageflow): {check}")
    assert project.run(*SOCKET, "--disable-socket").outcomes == {"passed": 1}


def test_no_trial_runs_ahead_of_its_socket_mark(project, server):
    project.suite(dataset=cases(2))
    project.run("-k", "c0")  # its replay leaves no open connection for c1 to use
    project.write(
        "conftest.py",
        "def pytest_collection_modifyitems(items): items[1].add_marker('disable_socket')",
    )
    assert project.run(*SOCKET).outcomes == {"passed": 1, "errors": 1}
    assert [call.last for call in server.calls] == ["question 0"]


@pytest.mark.parametrize("flags", [["--reruns=2"], []], ids=["flag", "mark"])
def test_reruns_change_no_result_and_make_no_call(project, server, flags):
    project.suite(dataset=cases(3), defaults={"repeats": 3})
    assert project.run("--eval-save-baseline").status == 0

    def run(*more):
        server.calls.clear()
        return project.run("--eval-cache=off", *more), len(server.calls)

    server.answer = lambda call: "no" if call.last == "question 1" else call.last
    plain, plain_calls = run()
    if not flags:
        marking = "for item in items: item.add_marker(pytest.mark.flaky(reruns=2))"
        project.write(
            "conftest.py", f"import pytest\ndef pytest_collection_modifyitems(items):\n {marking}"
        )
    rerun, rerun_calls = run(*RERUNS, *flags)
    assert rerun.status == plain.status == 1
    assert rerun_calls == plain_calls
    assert len(rerun.results["extra_trials"]) == len(plain.results["extra_trials"]) > 0
    for key in ("pass_rate", "calls"):
        assert rerun.suite[key] == plain.suite[key]


def test_a_rerun_is_no_second_chance_for_a_trial_but_is_for_its_fixture(project):
    project.write(
        "conftest.py",
        """
        import pytest
        tries = []
        @pytest.fixture
        def database():
            tries.append(1)
            assert len(tries) > 1
        """,
    )
    project.write(
        "app.py",
        """
        seen = []
        def answer(input, database):
            seen.append(input)
            return "no" if seen == ["question 0", "question 1"] else input
        """,
    )
    project.suite(target=APP, dataset=cases(2))
    run = project.run(*RERUNS, "--reruns=2")
    assert [trial["outcome"] for trial in run.trials] == ["passed", "failed"]
    assert run.status == 1
    assert "a rerun reports the trial's first result again" in run.words


def test_every_attempt_of_a_rerun_test_counts(project, server):
    project.write(
        "test_it.py",
        f"""
        answers = iter(["rude", "kind"])
        def test_it(stageflow):
            judged = {{"type": "rubric", "rubric": "It is short.", "judge": "{OPENAI}"}}
            stageflow.check(next(answers), judged, {{"type": "contains", "value": "kind"}})
        """,
    )
    server.answer = lambda _: json.dumps({"reason": "It is.", "pass": True, "score": 1})
    run = project.run(*RERUNS, "--reruns=1")
    assert [(each["repeat"], each["outcome"]) for each in run.trials] == [
        (1, "failed"),
        (2, "passed"),
    ]
    assert run.suite["calls"]["total"] == len(server.calls) == 2
