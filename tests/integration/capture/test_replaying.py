"""What was recorded replays elsewhere, and `--eval-record` says so if it will not."""

import datetime
import json
import shutil
import time

import pytest
import time_machine
from apps import app, as_in_ci, echo, point_apps_at
from loopback import Fail, Raw


@pytest.fixture(autouse=True)
def _apps_use_the_server(server, monkeypatch):
    point_apps_at(server.url, monkeypatch)


def with_system(project, expression, **keys):
    imports = "import datetime, random, uuid"
    return app(
        project, f"{imports}\ndef answer(input): return ask(input, system={expression})", **keys
    )


def test_in_another_folder(project, monkeypatch):
    with_system(project, "__file__").run("--eval-record")
    clone = project.path / "clone"
    shutil.copytree(project.path, clone)
    assert as_in_ci(project, monkeypatch, "clone", "--rootdir=clone").outcomes == {"passed": 1}


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%A, %B %d, %Y"])
def test_on_another_day_though_both_days_are_facts_too(project, monkeypatch, server, form):
    facts = "'Ordered on 2031-03-04, due on Friday, 2031-03-14. Today is '"
    with_system(project, f"{facts} + datetime.date.today().strftime({form!r})")
    with time_machine.travel(datetime.datetime(2031, 3, 4, 12)):
        assert project.run("--eval-record").status == 0
    with time_machine.travel(datetime.datetime(2031, 3, 14, 12)):
        assert project.run("--eval-cache=only").status == 0
        project.run()
    assert len(server.calls) == 2  # a live run asks again, since the answer may depend on the day


def test_another_date_than_todays_is_another_request(project, monkeypatch):
    with_system(project, "str(datetime.date.today())").run("--eval-record")
    with_system(project, "str(datetime.date.today() + datetime.timedelta(3))")
    assert as_in_ci(project, monkeypatch).outcomes == {"errors": 1}


CONCURRENT = """
    import asyncio

    async def later(text):
        async with httpx.AsyncClient(verify=False) as own:
            return said((await own.post(URL, json=body(text), headers=HEADERS)).json())

    async def answer(input):
        slow, quick = (asyncio.ensure_future(later(text)) for text in ("slow", "quick"))
"""


@pytest.mark.parametrize(
    "ending",
    [
        "ends = [await each for each in asyncio.as_completed([slow, quick])]; "
        "return await later(f'{ends} {input}')",
        "await quick; slow.cancel(); return input",
        "await quick; return 'slow won' if slow.done() else input",
    ],
    ids=["joined", "cancelled", "abandoned"],
)
def test_calls_end_as_they_did(project, server, monkeypatch, ending):
    server.answer = lambda call: time.sleep(0.5 * (call.last == "slow")) or call.last
    assert app(project, f"{CONCURRENT}        {ending}").run("--eval-record").status == 0
    assert as_in_ci(project, monkeypatch).status == 0


def test_a_stream_that_the_app_reads_only_in_part(project, server, monkeypatch):
    code = """
        def answer(input):
            with client.stream("POST", URL, json=body(input, stream=True)) as response:
                return streamed([next(response.iter_lines())])
    """
    event = {"choices": [{"index": 0, "delta": {"content": "question 0"}}]}
    server.says(Raw(f"data: {json.dumps(event)}\n\n".encode(), "text/event-stream"))
    assert app(project, code).run("--eval-record", "--eval-strict").status == 0
    assert as_in_ci(project, monkeypatch, "--eval-strict").status == 0


FALLS_BACK = """
    def answer(input):
        try:
            return ask(input)
        except KeyError:
            return ask(input, model="gpt-4o")
"""


def test_a_fallback_replays_and_a_live_run_tries_again(project, server, monkeypatch):
    server.answer = lambda call: Fail(400) if "mini" in call.body["model"] else call.last
    assert app(project, FALLS_BACK).run("--eval-record").status == 0
    project.run()
    assert [call.body["model"] for call in server.calls] == ["gpt-4o-mini", "gpt-4o", "gpt-4o-mini"]
    assert as_in_ci(project, monkeypatch).outcomes == {"passed": 1}


def test_a_key_from_an_env_file_gets_a_placeholder(project, monkeypatch):
    project.write(".env", "SHOP_API_KEY=made-up-5d1c77e2b04d6a")
    code = """
        from dotenv import dotenv_values
        KEY = {**dotenv_values(".env"), **os.environ}["SHOP_API_KEY"]
        def answer(input): return ask(input)
    """
    app(project, code).run("--eval-record")
    (project.path / ".env").unlink()
    assert as_in_ci(project, monkeypatch).status == 0


def test_what_is_read_on_first_use_replays_for_any_trial(project, shop, monkeypatch):
    code = """
        import functools
        documents = functools.cache(lambda: client.get(os.environ["SHOP_URL"]).text)
        def answer(input): return ask(input, system=documents())
    """
    app(project, code, count=2, defaults={"repeats": 2, "concurrency": 1}).run("--eval-record")
    assert as_in_ci(project, monkeypatch, "demo.eval.yaml::c1[r2]").status == 0


def test_a_repeat_that_is_not_recorded_does_not_borrow_another(project, monkeypatch):
    app(project).run("--eval-record")
    assert as_in_ci(project, monkeypatch, "--eval-repeats=2").outcomes == {"passed": 1, "errors": 1}


@pytest.mark.parametrize(
    "expression",
    [
        "f'Now: {datetime.datetime.now().isoformat()}.'",
        "f'Ticket {random.randrange(10**8)} is open.'",
        "f'Session {uuid.uuid4()}'",
        "'Be calm.', seed=random.randrange(10**8)",
    ],
)
def test_the_proof_gives_one_message_with_an_ignore_that_works(project, server, expression):
    run = with_system(project, expression, count=3).run("--eval-record")
    assert run.status == 1
    assert len(server.calls) == 3
    assert len((project.path / "demo.recording.jsonl").read_text().splitlines()) == 3
    (cause,) = run.results["verdict"]["causes"]
    ((reason, trials),) = cause["reasons"].items()
    assert trials == 3
    assert "--eval-record" not in reason
    pattern = reason.partition("ignore: ['")[2].partition("']")[0]
    with_system(project, expression, count=3, capture={"ignore": [pattern]})
    assert project.run("--eval-cache=only").status == 0


def test_a_timestamp_is_one_error_that_does_not_advise_recording(project, monkeypatch):
    with_system(project, "datetime.datetime.now().isoformat()", count=12).run("--eval-record")
    run = as_in_ci(project, monkeypatch)
    assert run.outcomes == {"errors": 12}
    assert len(run.text.splitlines()) < 60
    assert "--eval-record" not in run.text


def test_a_time_to_the_minute_fails_the_proof(project):
    with time_machine.travel(datetime.datetime(2031, 3, 4, 12, 5), tick=False):
        run = with_system(project, "f'{datetime.datetime.now():%Y-%m-%d %H:%M}'").run(
            "--eval-record"
        )
    assert run.status == 1
    assert "a request has the time of day" in run.words


def test_the_proof_can_be_turned_off(project):
    with_system(project, "str(uuid.uuid4())", capture={"verify": False})
    assert project.run("--eval-record").status == 0


def test_an_edited_prompt_is_not_met_with_advice_to_ignore_it(project, monkeypatch):
    with_system(project, "'Be calm.'").run("--eval-record")
    reason = as_in_ci(with_system(project, "'Be brief.'"), monkeypatch).trial["reason"]
    assert reason.endswith("fix: run with --eval-record, and commit the result")


def test_the_cache_does_not_hide_a_stale_recording(project):
    with_system(project, "'Be calm.'").run("--eval-record")
    with_system(project, "'Be brief.'").run()
    assert project.run("--eval-cache=only").status == 1
    assert project.run("--eval-cache=only", "--eval-record").status == 0
    assert project.run("--eval-cache=only").status == 0


def test_two_deployments_at_one_host_share_no_answer(project, server, monkeypatch):
    app(project).run("--eval-record")
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/candidate/v1")
    project.run()
    assert len(server.calls) == 2


TWO_TURNS = """
    def respond(text, **more):
        asked = {"model": "gpt-4o-mini", "input": text, **more}
        return client.post(URL.replace("chat/completions", "responses"), json=asked).json()

    def answer(input):
        first = respond(input, **FIRST)
        respond(os.environ["SECOND"], **(FIRST or {"previous_response_id": first["id"]}))
        return input
"""


@pytest.mark.parametrize("first", [{}, {"conversation": "conv_1"}])
def test_a_live_turn_never_follows_a_replayed_one(project, server, monkeypatch, first):
    def numbered(call):
        return Raw(json.dumps(json.loads(echo(call).body) | {"id": f"r{call.number}"}).encode())

    server.answer = numbered
    app(project, TWO_TURNS.replace("FIRST", repr(first)))
    for second, calls in [("Why?", 2), ("Why?", 2), ("How?", 4)]:
        monkeypatch.setenv("SECOND", second)
        run = project.run()
        assert run.status == 0
        assert len(server.calls) == calls
    assert (run.suite["calls"]["total"], run.suite["calls"]["replayed"]) == (2, 0)


@pytest.mark.parametrize(
    ("expression", "advice"),
    [
        ("f'{random.randrange(10**8)} is open.'", r"ignore: ['(?m)^\d+']"),
        ("' '.join(random.sample(WORDS, 1) + ['and'] + random.sample(WORDS, 1))", "same requests"),
    ],
)
def test_the_proof_never_advises_to_ignore_every_word(project, expression, advice):
    words = "[''.join(random.choices('abcdefgh', k=12))]"
    run = with_system(project, expression.replace("WORDS", words)).run("--eval-record")
    assert advice in run.words


SHARES_ITS_TASK = """
    import threading
    both, state = threading.Barrier(2), {}

    def answer(input):
        state["task"] = input
        both.wait(30)
        return ask(TASK)
"""


@pytest.mark.parametrize(("task", "is_named"), [("state['task']", True), ("input", False)])
def test_state_that_trials_share_is_named(project, task, is_named):
    run = app(project, SHARES_ITS_TASK.replace("TASK", task), count=2).run()
    assert ("so trials share its state" in run.words) == is_named


def test_the_proof_never_advises_to_ignore_another_cases_input(project):
    code = """
        asked = []
        def answer(input):
            asked.append(input)
            return ask(asked[0] if len(asked) == 3 else input)
    """
    run = app(project, code, count=2).run("--eval-record", "--eval-concurrency=1")
    assert "will not replay: the app sent a model another case's input" in run.words
    assert "{ignore:" not in run.words


def test_a_miss_names_the_apps_own_cache_if_the_case_has_no_recorded_call(project, monkeypatch):
    code = "def answer(input): return 'kept' if input == os.environ.get('KEPT') else ask(input)"
    app(project, code, count=2)
    monkeypatch.setenv("KEPT", "question 1")
    assert "a fresh clone lacks it" in project.run("--eval-record").words
    monkeypatch.delenv("KEPT")
    replayed = as_in_ci(project, monkeypatch)
    assert "the app's own cache answered it" in replayed.words
    assert "{ignore:" not in replayed.words


def test_a_call_that_was_cancelled_while_it_waited_for_a_slot_replays(project, server, monkeypatch):
    code = """
        import asyncio
        async def answer(input):
            session = httpx.AsyncClient(verify=False)
            post = lambda text: session.post(URL, json=body(text), headers=HEADERS)
            calls = [asyncio.ensure_future(post(text)) for text in (input, "a", "b", "c")]
            response = await calls[0]
            for call in calls[1:]:
                call.cancel()
            return said(response.json())
    """
    server.answer = lambda call: echo(call) if "question" in call.last else server.closing.wait(9)
    assert app(project, code, defaults={"concurrency": 1}).run("--eval-record").status == 0
    assert as_in_ci(project, monkeypatch).status == 0
