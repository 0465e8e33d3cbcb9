"""An app's other requests: live, recorded, replayed and held."""

import json
import shutil

import pytest
from apps import app, as_in_ci, echo, point_apps_at
from harness import REPOSITORY
from shop import AGENT, RAW_POST, agent, calls_refund, effects, sending

HELD = {"refund": {"request": "POST */refunds", "result": {"state": "done"}}}


@pytest.fixture(autouse=True)
def _apps_use_the_server(server, monkeypatch):
    point_apps_at(server.url, monkeypatch)
    server.answer = calls_refund


def test_a_replay_gives_each_trial_its_own_response_and_sends_nothing(project, shop, monkeypatch):
    live = agent(project, count=2, defaults={"repeats": 2}).run("--eval-record")
    assert f"requests other than GET were sent (4 to {shop.url[7:]})" in live.words
    replay = as_in_ci(project, monkeypatch)
    assert replay.status == 0
    assert len(shop.requests) == 4
    assert "other than GET" not in replay.words
    for was, now in zip(live.trials, replay.trials, strict=True):
        (sent,), (replayed,) = was["output"]["effects"], now["output"]["effects"]
        assert (replayed["name"], replayed["args"]) == ("POST /refunds", {"order": 7})
        assert replayed["result_summary"] == sent["result_summary"]
        assert (sent["replayed"], replayed["replayed"]) == (False, True)


def test_variants_keep_their_own_responses(project, shop, monkeypatch):
    agent(project, variants={"a": {}, "b": {"model": "gpt-4o"}}).run("--eval-record")
    assert as_in_ci(project, monkeypatch).outcomes == {"passed": 2}


def test_tools_are_live_outside_a_replay(project, shop):
    agent(project).run("--eval-record")
    project.run()
    assert len(shop.requests) == 2


def test_a_changed_request_is_an_error_though_the_app_hides_it(project, shop, monkeypatch):
    agent(project).run("--eval-record")
    agent(project, AGENT.replace("json=args", "json={'order': 70}"))
    run = as_in_ci(project, monkeypatch)
    assert run.outcomes == {"errors": 1}
    assert "recorded body.order: 7\n       now body.order: 70" in run.trial["reason"]
    assert len(shop.requests) == 1


def test_equal_requests_are_replayed_in_order_and_others_in_any(project, shop, monkeypatch):
    code = """
        def answer(input):
            paths = os.environ["PATHS"].split()
            got = [(path, client.get(os.environ["SHOP_URL"] + path).json()) for path in paths]
            return str(sorted(got, key=lambda pair: pair[0])) + input + str(ask(input))
    """
    monkeypatch.setenv("PATHS", "/a?x=1&y=2 /b /b")
    live = agent(project, code).run("--eval-record")
    monkeypatch.setenv("PATHS", "/b /b /a?x=1&y=2")
    assert as_in_ci(project, monkeypatch).output["final_reply"] == live.output["final_reply"]
    assert effects(live, "name", "args")[0] == ("GET /a", {"x": "1", "y": "2"})


def test_a_status_headers_bytes_and_an_upload_come_back(project, shop, monkeypatch):
    code = """
        def answer(input):
            got = client.post(os.environ["SHOP_URL"], files={"photo": b"\\xff\\xd8"})
            ask(input)
            return f"{input} {got.status_code} {got.headers['x-total-count']} {got.content}"
    """
    shop.status, shop.body = 404, b"\xff\x00"
    agent(project, code).run("--eval-record")
    run = as_in_ci(project, monkeypatch)
    assert "404 3 b'\\xff\\x00'" in run.output["final_reply"]
    assert effects(run, "status") == [("error",)]


def test_a_token_in_a_response_is_not_recorded_and_not_needed(project, shop, monkeypatch):
    token = "Zq81mW4tLp09xv7Rk2Hd55"
    shop.body = json.dumps({"access_token": token}).encode()
    assert agent(project).run("--eval-record").status == 0
    assert token not in (project.path / "demo.recording.jsonl").read_text()
    assert as_in_ci(project, monkeypatch).status == 0


def test_an_outage_of_a_tool_keeps_its_recorded_response(project, shop, monkeypatch):
    agent(project).run("--eval-record")
    shop.status = 503
    project.run("--eval-record")
    assert effects(as_in_ci(project, monkeypatch), "status") == [("ok",)]


def test_a_held_request_is_never_sent(project, shop):
    run = agent(project, tools={"any": {"request": "POST *"}, **HELD}).run("--eval-record")
    assert run.status == 0
    assert effects(run, "name", "policy_outcome", "status") == [("refund", "mocked", "ok")]
    assert shop.requests == []


def test_a_request_at_import_is_held_too(project, shop):
    assert agent(project, AGENT + "refund(order=1)", tools=HELD).run().status == 0
    assert shop.requests == []


def test_a_misspelt_hold_fails_the_run(project, shop):
    run = agent(project, tools={"refund": HELD["refund"] | {"request": "POST */refnuds"}}).run()
    assert run.status == 1
    assert "no request matched the held refund" in run.words


def test_a_run_with_a_gap_does_not_end_on_passes_alone(project, shop):
    run = agent(project, tools={"refund": HELD["refund"] | {"request": "POST */refnuds"}}).run()
    assert "1 passed, 1 unchecked" in run.result.outlines[-1]


def test_effects_are_not_graded_past_a_connection_that_was_not_read(project, shop):
    code = """
        import http.client
        def answer(input):
            http.client.HTTPConnection(os.environ["SHOP_URL"][7:]).request("POST", "/refunds")
            return str(ask(input))
    """
    run = agent(project, code, graders=[{"type": "tool_calls", "path": "effects", "exactly": []}])
    assert "effects cannot be checked" in run.run().grade["reason"]


def test_a_page_token_that_the_model_passes_on_replays(project, shop, server, monkeypatch):
    shop.body = b'{"next_page_token": "CiAKGjBpNDd2Nmp2Zml2cXRw"}'
    server.answer = lambda call: f"question: {call.last}" if call.after_tool else calls_refund(call)
    assert agent(project).run("--eval-record").status == 0
    assert as_in_ci(project, monkeypatch).status == 0


def test_a_hold_that_was_rightly_not_needed_passes(project, shop, server):
    server.answer = lambda call: call.last
    assert agent(project, tools=HELD).run("--eval-strict").status == 0


def down(name="refund"):
    return [{"id": "c", "input": {"text": "question", "tool_mocks": {name: {"error": "Down."}}}}]


def test_a_case_makes_a_tool_fail(project, shop, server):
    run = agent(project, tools={"refund": {"request": "POST /refunds"}}, dataset=down()).run()
    assert effects(run, "name", "status") == [("refund", "error")]
    assert server.calls[-1].last == "Error: HTTPStatusError"
    assert shop.requests == []


@pytest.mark.parametrize(
    ("target", "mock", "problem"),
    [
        ({"capture": False}, "refund", "the app would run its own tool"),
        ({"capture": {"tools": HELD}}, "refunds", 'did you mean "refund"'),
        ({"capture": {"tools": {"a": {"function": "app.py:refnud"}}}}, "a", '"refund"'),
        ({"capture": {"tools": {"a": {"function": "app.py:rows"}}}}, "a", "is a generator"),
        ({"capture": {"tools": {"a": {"request": "/refunds"}}}}, "a", "a method and a URL"),
        ({"capture": {"tools": {"a": {}}}}, "a", 'either "request" or "function"'),
    ],
)
def test_a_tool_or_a_mock_that_cannot_be_reached_is_refused(bench, target, mock, problem):
    bench.write("app.py", "def refund(): pass\ndef rows(): yield\ndef answer(input): pass")
    bench.suite(target={"kind": "python", "call": "app.py:answer", **target}, dataset=down(mock))
    assert problem in bench.mistake()


@pytest.mark.parametrize(
    ("tool", "problem"),
    [(HELD["refund"], "capture.base_urls"), ({"function": "a.py:b"}, "another process")],
)
def test_a_programs_tool_that_the_gateway_would_not_see_is_refused(bench, tool, problem):
    bench.suite(target={"kind": "command", "run": ["true"], "capture": {"tools": {"a": tool}}})
    assert problem in bench.mistake()


def test_the_stored_sample_replays(project, monkeypatch):
    shutil.copytree(REPOSITORY / "tests/formats/tools-3", project.path, dirs_exist_ok=True)
    (project.path / "demo.yaml").rename(project.path / "demo.eval.yaml")
    run = as_in_ci(project, monkeypatch)
    assert run.status == 0
    assert effects(run, "name", "replayed") == [("POST /refunds", True), ("note", True)]


def allowing(project, shop, tools, **keys):
    graders = [{"type": "contains", "value": "question"}]
    capture = {"tools": tools, "allow": [shop.url[7:]]}
    return app(project, AGENT, capture=capture, graders=graders, **keys)


def test_a_hold_wins_over_allow(project, shop, monkeypatch):
    assert allowing(project, shop, HELD).run("--eval-record").status == 0
    assert as_in_ci(project, monkeypatch).status == 0
    assert shop.requests == []


def test_a_named_tool_at_an_allowed_address_is_shown_and_stays_live(project, shop, monkeypatch):
    shop.body = b"{}"
    allowing(project, shop, {"refund": {"request": "POST */refunds"}}).run("--eval-record")
    shop.requests.clear()
    assert effects(as_in_ci(project, monkeypatch), "name", "replayed") == [("refund", False)]
    assert len(shop.requests) == 1


def test_a_held_write_is_not_sent_by_a_client_that_has_no_hook(project, shop):
    run = agent(project, sending(RAW_POST), tools=HELD).run()
    assert "with http.client, which capture can neither hold nor show" in run.trial["reason"]
    assert shop.requests == []


CLIENTS = {
    "requests": "import requests\ndef send(): return requests.post(SHOP, data={'a': 1}).json()",
    "unread": """
import requests
def send():
    with requests.post(SHOP, stream=True) as response:
        return response.status_code
""",
    "urllib": "def send(): return urllib.request.urlopen(SHOP, b'a').read()",
    "aiohttp": """
import aiohttp
async def post():
    async with aiohttp.ClientSession() as session, session.post(SHOP, json=[1]) as response:
        return await response.json()
def send(): return asyncio.run(post())
""",
    "async httpx": """
async def post():
    async with httpx.AsyncClient(verify=False) as session:
        return (await session.post(SHOP, json=[1])).json()
def send(): return asyncio.run(post())
""",
}


@pytest.mark.parametrize("client", CLIENTS)
def test_a_write_is_sent_once_by_any_client(project, shop, server, monkeypatch, client):
    server.answer = echo
    assert agent(project, sending(CLIENTS[client])).run("--eval-record").status == 0
    assert as_in_ci(project, monkeypatch).status == 0
    assert len(shop.requests) == 1


@pytest.mark.parametrize("path", ["/hooks/T0/B0/{}", "/bot4711:{}/send", "/a?api_key={}"])
def test_a_key_in_a_url_is_not_stored_and_not_needed(project, shop, server, monkeypatch, path):
    server.answer, key = echo, "Zq81mW4tLp09xv7Rk2Hd55Ab"
    deed = f"def send(): return client.post(SHOP + {path!r}.format(os.getenv('CHANNEL'))).text"
    monkeypatch.setenv("CHANNEL", key)
    live = agent(project, sending(deed)).run("--eval-record")
    assert key not in (project.path / "demo.recording.jsonl").read_text()
    assert key not in json.dumps(live.trial)
    monkeypatch.delenv("CHANNEL")
    assert as_in_ci(project, monkeypatch).status == 0


def test_an_app_that_a_conftest_imports_sends_no_write_on_a_replay(project, shop):
    project.write("conftest.py", "import app")
    assert agent(project, AGENT + "refund(order=1)").run("--eval-cache=only").status != 0
    assert shop.requests == []


@pytest.mark.slow
def test_workers_record_and_replay_tools(project, shop, monkeypatch):
    assert agent(project, count=2).run("--eval-record", "-n2").status == 0
    assert as_in_ci(project, monkeypatch, "-n2").status == 0
    assert len(shop.requests) == 2


@pytest.mark.parametrize("how", ["data={'pw': SECRET}", "auth=('me', SECRET)"])
def test_a_tools_password_that_ci_lacks_is_made_up(project, shop, server, monkeypatch, how):
    server.answer = echo
    monkeypatch.setenv("SHOP_PASSWORD", "made-up-Xk39q")
    deed = f"SECRET = os.environ['SHOP_PASSWORD']\ndef send(): return client.post(SHOP, {how}).text"
    agent(project, sending(deed)).run("--eval-record")
    assert "Xk39q" not in (project.path / "demo.recording.jsonl").read_text()
    monkeypatch.delenv("SHOP_PASSWORD")
    assert as_in_ci(project, monkeypatch).status == 0


def test_a_teardown_after_an_ordinary_test_is_recorded(project, shop, monkeypatch):
    fixture = """
        import os, httpx, pytest
        @pytest.fixture(autouse=True, scope="session")
        def cart():
            yield
            httpx.post(os.environ["SHOP_URL"] + "/close", verify=False)
    """
    project.write("conftest.py", fixture)
    project.write("test_last.py", "def test_last(): pass")
    assert agent(project, tools=HELD).run("--eval-record").status == 0
    assert as_in_ci(project, monkeypatch).status == 0
    assert len(shop.requests) == 1
