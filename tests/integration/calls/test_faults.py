"""Outages, limits and wrong settings never become a verdict."""

import random
import socket
import threading

import pytest
from harness import OPENAI, cases, skip_on_old_litellm
from loopback import RESET, Fail, Raw, Say

pytestmark = pytest.mark.usefixtures("quick_retries")

PASSING = {
    "429": Fail(429),
    "500": Fail(500),
    "503": Fail(503),
    "529": Fail(529),
    "reset": RESET,
    "half a body": Raw(b'{"id": "x", "choi'),
    "a web page": Raw(b"<html>Bad gateway</html>"),
    "other JSON": Raw(b"{}"),
    "no body": Raw(b""),
    "an error as the body": Raw(b'{"error": {"message": "upstream timed out"}}'),
    "half a reply about keys": Raw(b'{"content": [{"text": "A 401 means an Invalid API Key'),
}


@pytest.mark.parametrize("fault", PASSING)
def test_a_transient_error_is_retried_in_one_layer(project, server, model, fault):
    if fault == "an error as the body":
        skip_on_old_litellm("calls this HTTP 400")
    project.suite(defaults={"model": model, "retries": 2})
    server.says(PASSING[fault])
    run = project.run()
    assert (run.outcomes, len(server.calls)) == ({"errors": 1}, 3)
    assert "Traceback" not in run.text
    server.answer = lambda call: PASSING[fault] if call.number < 6 else "question"
    assert project.run().outcomes == {"passed": 1}


def test_a_timeout_is_retried(project, server, model):
    project.suite(defaults={"model": model, "timeout_ms": 1000})
    server.answer = lambda call: server.closing.wait() if call.number == 1 else "question"
    assert project.run().outcomes == {"passed": 1}
    assert len(server.calls) >= 2


@pytest.mark.parametrize("who", ["target", "judge"])
def test_retry_after_is_honoured(project, server, model, who):
    graders = [{"type": "rubric", "rubric": "Kind."}]
    project.suite(defaults={"model": model, "judge": model}, graders=graders)
    throttled = 1 if who == "target" else 2

    def answer(call):
        if call.number == throttled:
            return Fail(429, headers={"Retry-After": "0.5"})
        return {"pass": True} if call.is_judge else "hello"

    server.answer = answer
    assert project.run().outcomes == {"passed": 1}
    assert server.calls[throttled].time - server.calls[throttled - 1].time >= 0.5


@pytest.mark.slow
def test_with_three_calls_in_ten_failing_the_verdicts_are_a_clean_runs(project, server, model):
    project.suite(dataset=cases(60), defaults={"model": model})

    def clean(call):
        return "no" if call.last.endswith("7") else call.last

    server.answer = clean
    expected = [trial["outcome"] for trial in project.run("--eval-cache=off").trials]
    tries = {}

    def flaky(call):
        dice = tries.setdefault(call.last, random.Random(call.last))
        return dice.choice(list(PASSING.values())) if dice.random() < 0.3 else clean(call)

    server.answer = flaky
    assert [trial["outcome"] for trial in project.run("--eval-cache=off").trials] == expected
    assert len(server.calls) > 135


HOPELESS = {
    "wrong key": (Fail(401, "Incorrect API key provided"), "_API_KEY"),
    "quota": (
        Fail(429, "You exceeded your current quota", code="insufficient_quota"),
        "add credit",
    ),
    "no credit": (Fail(400, "Your credit balance is too low"), "add credit"),
    "unknown model": (Fail(404, "The model does not exist"), "check the model id"),
    "long wait": (Fail(429, headers={"Retry-After": "7200"}), "run again later"),
}


@pytest.mark.parametrize("fault", HOPELESS)
def test_a_permanent_error_stops_that_model_with_one_message(project, server, model, fault):
    reply, fix = HOPELESS[fault]
    project.suite("a", dataset=cases(40), defaults={"model": model, "concurrency": 4})
    project.suite("b", defaults={"model": "openai/gpt-4o"})
    server.answer = lambda call: call.last if call.body["model"] == "gpt-4o" else reply
    run = project.run()
    assert (run.status, run.outcomes) == (1, {"errors": 40, "passed": 1})
    assert len(server.calls) <= 5
    assert run.text.count("ERROR at setup") == 1
    assert "ERROR in 40 trials" in run.text
    assert fix in run.words


def test_a_judge_with_a_wrong_key_is_reported_once(project, server):
    project.suite(dataset=cases(5), graders=[{"type": "rubric", "rubric": "Kind."}])
    server.says("hello", judge=Fail(401))
    run = project.run()
    assert (run.outcomes, run.text.count("ERROR at setup")) == ({"errors": 5}, 1)


@pytest.mark.slow
def test_nothing_listening(project, model):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{unused.getsockname()[1]}"
        project.suite(dataset=cases(40), defaults={"model": {"name": model, "api_base": address}})
        run = project.run()
    assert (run.outcomes, run.text.count("ERROR at setup")) == ({"errors": 40}, 1)
    assert f"nothing answers at {address}" in run.words


@pytest.fixture
def no_time_to_start_up(monkeypatch):
    monkeypatch.setattr("pytest_stageflow.scheduling.broker._SECONDS_TO_START_UP", 0)


def test_a_server_gets_time_to_start_up(project, server):
    project.suite(dataset=cases(4), defaults={"concurrency": 1, "retries": 50})
    server.answer = lambda call: RESET if call.number <= 20 else call.last
    assert project.run().outcomes == {"passed": 4}


@pytest.mark.usefixtures("no_time_to_start_up")
def test_an_error_in_the_body_shows_that_the_address_is_right(project, server, model):
    project.suite(dataset=cases(4), defaults={"model": model, "concurrency": 1, "retries": 50})
    busy = Raw(b'{"error": {"message": "overloaded", "code": 503}}')
    server.answer = lambda call: busy if call.number <= 20 else call.last
    assert project.run().outcomes == {"passed": 4}


@pytest.mark.usefixtures("no_time_to_start_up")
@pytest.mark.parametrize("fault", ["reset", "a web page"])
@pytest.mark.slow
def test_an_address_that_gives_only_noise_is_dead(project, server, model, fault):
    project.suite(dataset=cases(40), defaults={"model": model, "concurrency": 4, "retries": 50})
    server.says(PASSING[fault])
    run = project.run()
    assert (run.outcomes, run.text.count("ERROR at setup")) == ({"errors": 40}, 1)
    assert len(server.calls) < 150
    assert "correct api_base" in run.words


@pytest.mark.usefixtures("no_time_to_start_up")
def test_an_address_with_an_answer_on_its_way_is_not_dead(project, server):
    project.suite(dataset=cases(5), defaults={"retries": 50})

    def answer(call):
        if call.number == 1:
            server.wait_for(lambda: len(server.calls) > 25)
        return RESET if 1 < call.number <= 25 else call.last

    server.answer = answer
    assert project.run().outcomes == {"passed": 5}


def test_a_request_id_in_the_error_makes_no_second_message(project, server):
    project.suite(dataset=cases(10))
    server.answer = lambda call: Fail(401, f"Invalid token (request id: {call.number})")
    assert "ERROR in 10 trials" in project.run().text


@pytest.mark.parametrize(
    "fault",
    [
        Fail(400, "Cannot process: insufficient funds on my card"),
        Fail(403, "Request blocked by guardrail policy"),
        Fail(422, "Unprocessable"),
    ],
)
def test_one_prompts_fault_does_not_stop_the_model(project, server, model, fault):
    dataset = [{"input": "insufficient funds on my card"}, *cases(3)]
    project.suite(dataset=dataset, defaults={"model": model, "concurrency": 1})
    server.answer = lambda call: call.last if "question" in call.last else fault
    assert (project.run().outcomes, len(server.calls)) == ({"errors": 1, "passed": 3}, 4)


def test_a_missing_key_names_its_variable(project, server, model, monkeypatch):
    name = f"{model.partition('/')[0].upper()}_API_KEY"
    monkeypatch.delenv(name)
    project.suite(dataset=cases(3), defaults={"model": model})
    run = project.run()
    assert (run.outcomes, server.calls) == ({"errors": 3}, [])
    assert f"fix: check {name}" in run.words


def test_an_unknown_provider_names_the_fix(project, server):
    model = {"name": "opnai/gpt-4o", "api_base": server.url}
    project.suite(dataset=cases(3), defaults={"model": model})
    run = project.run()
    assert run.text.count("ERROR at setup") == 1
    assert "check the model id" in run.words


def test_a_lasting_outage_is_given_up_on(project, server):
    project.suite(dataset=cases(200), defaults={"retries": 1, "concurrency": 4})
    server.says(Fail(503))
    assert project.run().outcomes == {"errors": 200}
    assert len(server.calls) < 100


def test_a_rejected_request_errs_alone_and_is_not_retried(project, server):
    project.suite(dataset=cases(3))
    too_long = Fail(400, "maximum context length is 8 tokens")
    server.answer = lambda call: too_long if call.last == "question 0" else call.last
    run = project.run()
    assert (run.outcomes, len(server.calls)) == ({"errors": 1, "passed": 2}, 3)
    assert "maximum context length is 8 tokens" in run.words


@pytest.mark.slow
def test_concurrency_backs_off_under_429s_and_recovers(project, server):
    project.suite(dataset=cases(160), defaults={"concurrency": 16, "retries": 30})
    widths, pause = [], threading.Event()

    def answer(call):
        if len(widths) < 60 and server.in_flight > 3:
            return Fail(429)
        widths.append(server.in_flight)
        pause.wait(0.03 if len(widths) < 60 else 0.2)
        return call.last

    server.answer = answer
    assert project.run().outcomes == {"passed": 160}
    assert len(server.calls) < 160 + 60
    assert max(widths[100:]) >= 8


# At this length a reply from gpt-4o-mini costs $0.06.
DEAR = Say("question", tokens=100_000)


def test_the_cost_cap_cuts_the_run_short_and_a_rerun_goes_on(project, server):
    project.suite(
        dataset=cases(10), defaults={"max_cost_usd": 0.2, "concurrency": 1, "min_pass_rate": 0}
    )
    server.says(DEAR)
    run = project.run()
    assert (run.status, run.outcomes) == (1, {"passed": 4, "errors": 6})
    assert "cost cap of $0.2 (max_cost_usd)" in run.words
    assert project.run("--eval-max-cost=1").status == 0
    assert len(server.calls) == 10


def test_the_flag_caps_judges_and_all_suites_together(project, server):
    graders = [{"type": "rubric", "rubric": "Kind."}]
    for name in "ab":
        dataset = [{"input": f"{name}{n}"} for n in range(10)]
        project.suite(name, dataset=dataset, graders=graders)
    server.says(DEAR, judge=Say('{"pass": true}', tokens=100_000))
    run = project.run("--eval-max-cost=0.3", "--eval-concurrency=2")
    assert run.status == 1
    assert 5 <= len(server.calls) <= 6


def test_a_billed_reply_that_broke_off_counts_towards_the_cap(project, server):
    project.suite(dataset=cases(4), defaults={"max_cost_usd": 0.05, "concurrency": 1})
    server.says(Say("quest", finish="error", tokens=100_000))
    run = project.run()
    assert (len(server.calls), run.suite["cost_usd"]) == (1, pytest.approx(0.06, abs=0.001))


def test_a_run_that_x_stopped_tells_what_ran_ahead(project, server):
    project.suite(dataset=cases(4), defaults={"concurrency": 2})

    def answer(call):
        if call.last == "question 0":
            server.wait_for(lambda: len(server.calls) == 4 and server.in_flight == 1)
            server.closing.wait(0.5)
        return "no" if call.last == "question 0" else DEAR

    server.answer = answer
    assert "and $0.18 outside these results" in project.run("-x").words


def test_a_price_of_zero_is_known(project):
    prices = {"input_cost_per_token": 0, "output_cost_per_token": 0}
    project.suite(defaults={"model": {"name": "openai/free-for-us", "params": prices}})
    assert project.run().suite["cost_usd"] == 0


def test_an_unknown_price_is_not_zero(project, model):
    project.suite(defaults={"model": model.partition("/")[0] + "/house-model"})
    run = project.run()
    assert (run.status, run.suite["cost_usd"], run.output["usage"]["cost_usd"]) == (0, None, None)
    assert "cost unknown" in run.text


def test_a_price_can_be_given(project):
    prices = {"input_cost_per_token": 0.001, "output_cost_per_token": 0.002}
    project.suite(defaults={"model": {"name": "openai/priced-by-us", "params": prices}})
    assert project.run().suite["cost_usd"] == pytest.approx(0.03)


@pytest.mark.parametrize(("finish", "why"), [("length", "cut off"), ("content_filter", "filter")])
@pytest.mark.parametrize("text", ["Half an", ""])
def test_a_reply_that_is_not_whole_says_so(project, server, model, finish, why, text):
    project.suite(defaults={"model": model})
    server.says(Say(text, finish=finish))
    run = project.run()
    assert run.trial["outcome"] == ("failed" if text else "error")
    assert why in run.text.partition("= stageflow =")[0]


def test_a_known_price_is_used(project):
    project.suite(defaults={"model": OPENAI})
    assert project.run().suite["cost_usd"] == pytest.approx(10 * 0.15e-6 + 10 * 0.6e-6)


def test_a_server_that_dies_midway_is_reported_once(project, server):
    project.suite(dataset=cases(6), defaults={"concurrency": 1, "retries": 3})

    def answer(call):
        if call.number > 1:
            server.close()
        return RESET if call.number > 1 else call.last

    server.answer = answer
    run = project.run()
    assert (run.outcomes, run.text.count("ERROR at setup")) == ({"passed": 1, "errors": 5}, 1)
