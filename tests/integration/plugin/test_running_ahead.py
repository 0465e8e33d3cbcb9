"""Trials overlap, within the limits, with and without xdist. Nothing here is timed."""

import pytest
from harness import ANTHROPIC, cases


def answer_once_full(server, width):
    """No call is answered until `width` have been in flight together."""

    def answer(call):
        assert server.wait_for(lambda: server.most_in_flight >= width)
        return call.last

    server.answer = answer


def test_calls_overlap_up_to_the_suites_concurrency(project, server):
    project.suite(dataset=cases(30), defaults={"concurrency": 6})
    answer_once_full(server, 6)
    assert project.run().outcomes == {"passed": 30}
    assert server.most_in_flight == 6


def test_small_suites_overlap_each_other(project, server):
    for name in "abc":
        project.suite(name, dataset=[{"id": name, "input": f"question {name}"}])
    answer_once_full(server, 3)
    assert project.run().outcomes == {"passed": 3}


def test_a_slow_call_holds_up_no_other(project, server):
    project.suite(dataset=cases(40), defaults={"concurrency": 2})

    def answer(call):
        if call.last == "question 0":
            assert server.wait_for(lambda: len(server.calls) == 40)
        return call.last

    server.answer = answer
    assert project.run().outcomes == {"passed": 40}


def test_nothing_runs_ahead_past_an_ordinary_test(project, server):
    project.suite("a")
    project.write(
        "b_test.py",
        """
        import pathlib, time
        def test_between():
            time.sleep(0.2)
            assert len(list(pathlib.Path(".stageflow/cache").rglob("*.json"))) == 1
        """,
    )
    project.suite("c", dataset=[{"input": "question c"}])
    assert project.run().outcomes == {"passed": 3}


def test_an_environment_that_a_fixture_sets_for_each_test_reaches_every_call(project, server):
    project.suite(dataset=cases(5))
    project.write(
        "conftest.py",
        """
        import pytest
        @pytest.fixture(autouse=True)
        def key(monkeypatch):
            monkeypatch.setenv("OPENAI_API_KEY", "sk-from-the-fixture-1")
        """,
    )
    assert project.run().outcomes == {"passed": 5}
    keys = {call.headers["authorization"] for call in server.calls}
    assert keys == {"Bearer sk-from-the-fixture-1"}


@pytest.mark.parametrize("client", ["direct", pytest.param("litellm", marks=pytest.mark.slow)])
def test_workers_share_one_limit_and_give_the_same_totals(project, server, client):
    project.write("pytest.ini", f"[pytest]\nstageflow_client = {client}\n")
    twins = [{"id": name, "input": "question twice"} for name in ("twin-a", "twin-b")]
    dataset = [twins[0], *cases(14), twins[1]]
    project.suite(dataset=dataset, defaults={"repeats": 2, "min_pass_rate": 0.95})
    project.write("test_plain.py", "def test_plain(): pass")

    def answer(call):
        assert server.wait_for(lambda: server.most_in_flight >= 12, 60)
        return "no" if call.last == "question 3" else call.last

    server.answer = answer
    shared = project.run(
        "-n", "2", "--eval-concurrency=12", "--eval-cache=refresh", "--eval-record"
    )
    assert (len(server.calls), server.most_in_flight) == (30, 12)
    recording = (project.path / "demo.recording.jsonl").read_text()
    assert len(recording.splitlines()) == 32
    alone = project.run("--eval-cache=refresh")
    assert len(server.calls) == 60
    assert shared.outcomes == alone.outcomes == {"passed": 31, "xfailed": 2, "failed": 1}
    assert shared.status == alone.status == 1
    assert shared.totals == alone.totals
    assert [trial["nodeid"] for trial in shared.trials] == [t["nodeid"] for t in alone.trials]


@pytest.mark.parametrize("dist", ["worksteal", "loadfile"])
@pytest.mark.slow
def test_other_schedulers_run_each_trial_once(project, dist):
    project.write(
        "app.py",
        """
        def answer(input):
            with open("log", "a") as log:
                print(input, file=log)
            return input
        """,
    )
    project.suite(target={"kind": "python", "call": "app.py:answer"}, dataset=cases(24))
    assert project.run("-n", "2", f"--dist={dist}").outcomes == {"passed": 24}
    assert len((project.path / "log").read_text().splitlines()) == 24


@pytest.mark.slow
def test_litellm_fetches_nothing_and_the_process_is_left_as_it_was(project, server, monkeypatch):
    monkeypatch.delenv("LITELLM_LOCAL_MODEL_COST_MAP")
    monkeypatch.delenv("LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS")
    for name in ("LITELLM_MODEL_COST_MAP_URL", "LITELLM_ANTHROPIC_BETA_HEADERS_URL"):
        monkeypatch.setenv(name, f"{server.url}/list.json")
    headers = {"anthropic-beta": "context-1m-2025-08-07"}
    model = {"name": ANTHROPIC, "params": {"extra_headers": headers}}
    project.suite(target={"kind": "prompt", "model": model, "prompt": "{{ input }}"})
    project.write(".env", "FROM_DOTENV=1")
    project.write(
        "test_after.py",
        """
        import gc, os, sys

        collector, connections = (gc.get_threshold(), gc.get_freeze_count()), []
        environment = dict(os.environ)
        sys.addaudithook(lambda name, to: name == "socket.connect" and connections.append(to[1]))

        def test_after():
            assert (gc.get_threshold(), gc.get_freeze_count()) == collector
            changed = {name for name, _ in environment.items() ^ os.environ.items()}
            assert changed <= {"PYTEST_CURRENT_TEST", "TIKTOKEN_CACHE_DIR"}
            assert {type(each) for each in connections} == {str}  # the socket of litellm's process
        """,
    )
    fetched = []
    monkeypatch.setattr("loopback.Handler.do_GET", fetched.append, raising=False)
    assert project.run(subprocess=True).outcomes == {"passed": 2}
    assert fetched == []
