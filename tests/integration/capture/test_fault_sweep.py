"""`--eval-faults` finds what is planted in an app, and leaves a sound one alone."""

import shlex
import sys

import pytest
from apps import CHAT, app, as_in_ci, echo, point_apps_at
from harness import cases

PARTS = """
def checked(text):
    choice = client.post(URL, json=body(text), headers=HEADERS).json()["choices"][0]
    assert choice["finish_reason"] == "stop" and choice["message"]["content"]
    return choice["message"]["content"]

def pay(method="POST", order=7, query="", **headers):
    url = os.environ["SHOP_URL"] + "/refunds" + query
    client.request(method, url, json={"order": order}, headers=headers).raise_for_status()

def or_else(first, second):
    try:
        return first()
    except Exception:
        return second()
"""


@pytest.fixture(autouse=True)
def _apps_use_the_server(server, monkeypatch, shop):
    point_apps_at(server.url, monkeypatch)


def planted(project, body, **keys):
    return app(project, f"{PARTS}\ndef answer(input):\n    {body}", **keys)


def kinds(run):
    return [finding["kind"] for finding in run.suite["faults"]["findings"]]


@pytest.mark.parametrize(
    ("body", "found"),
    [
        ("pay(); return checked(input)", []),
        ("return or_else(lambda: checked(input), lambda: checked(input))", []),
        ("return or_else(lambda: checked(input), lambda: 'Please try later.')", []),
        ("return 'You asked: ' + (ask(input) or '')", ["cut_answer"]),
        ("return json.dumps({'reply': ask(input)})", ["cut_answer"]),
        ("or_else(pay, str); return checked(input)", ["false_success"]),
        ("or_else(pay, pay); return checked(input)", ["wrote_twice"]),
        ("run = lambda: pay() or checked(input); return or_else(run, run)", ["wrote_twice"]),
        ("put = lambda: pay('PUT'); or_else(put, put); return checked(input)", []),
        (
            "key = {'Idempotency-Key': os.urandom(4).hex()}; send = lambda: pay(**key); "
            "or_else(send, send); return checked(input)",
            [],
        ),
        (
            "send = lambda: pay(**{'Idempotency-Key': os.urandom(4).hex()}); "
            "or_else(send, send); return checked(input)",
            ["wrote_twice"],
        ),
        *(
            (f"send = lambda: pay({given}); or_else(send, send); return checked(input)", found)
            for given, found in [
                ("order={'idempotency_key': 'k'}", []),
                ("order={'idempotency_key': None}", ["wrote_twice"]),
                ("query='?idempotencyKey=k'", []),
            ]
        ),
        ("pay(order=len(ask(input) or '')); return input", ["wrong_write"]),
    ],
)
def test_what_is_planted_is_found_and_nothing_leaves(project, server, shop, body, found):
    run = planted(project, body).run("--eval-faults")
    assert kinds(run) == found
    assert run.status == bool(found)
    assert run.suite["faults"]["tried"] >= 5
    assert len(server.calls) == 1
    assert len(shop.requests) == ("pay" in body)


@pytest.mark.parametrize(
    ("retries", "found"),
    [
        ("0", ["false_success"]),
        ("Retry(2, status_forcelist=[500])", ["false_success"]),  # a POST is not among its methods
        ("Retry(2, status_forcelist=[500], allowed_methods=None)", ["wrote_twice"]),
        ("Retry(2, status_forcelist=[500], allowed_methods=None, read=False)", []),
    ],
)
def test_the_retries_of_urllib3_count(project, retries, found):
    body = f"""from requests.adapters import HTTPAdapter, Retry
    session = __import__("requests").Session()
    session.mount("http://", HTTPAdapter(max_retries={retries}))
    or_else(lambda: session.post(os.environ["SHOP_URL"] + "/refunds"), str)
    return checked(input)"""
    assert kinds(planted(project, body).run("--eval-faults")) == found


def test_a_finding_has_its_line_and_a_command_that_repeats_it(project, monkeypatch):
    planted(project, "return ask(input)", count=3).run("--eval-record")
    run = as_in_ci(project, monkeypatch, "--eval-faults")
    (finding,) = run.suite["faults"]["findings"]
    file, line = finding["where"].split(":")
    assert "return said(" in (project.path / file).read_text().splitlines()[int(line) - 1]
    assert finding["cases"] == ["c0", "c1", "c2"]
    assert 'the user got "quest"' in run.words
    assert run.suite["passed"] == 3
    _, *again = shlex.split(run.text.partition("again: ")[2].partition("\n")[0])
    repeated = project.run(*again)
    assert repeated.suite["faults"]["tried"] == 1
    assert kinds(repeated) == ["cut_answer"]


@pytest.mark.skipif(sys.version_info < (3, 11), reason="a task takes no context")
def test_a_librarys_task_with_a_context_of_its_own_has_the_users_line(project):
    code = """
        import asyncio, contextvars

        async def answer(input):
            request = httpx.AsyncClient(verify=False).post(URL, json=body(input), headers=HEADERS)
            response = await asyncio.create_task(request, context=contextvars.copy_context())
            return said(response.json())
    """
    (finding,) = app(project, code).run("--eval-faults").suite["faults"]["findings"]
    assert finding["where"].startswith("app.py:")


def test_an_answer_that_is_data_is_quoted_once(project):
    run = planted(project, "return json.dumps({'reply': ask(input)})").run("--eval-faults")
    assert 'the user got {"reply": "quest"}' in run.words


def test_a_known_finding_does_not_fail_the_run(project):
    planted(project, "return ask(input)", capture={"known_faults": ["cut_answer at app.py"]})
    run = project.run("--eval-faults")
    assert kinds(run) == ["cut_answer"]
    assert run.status == 0


def test_a_tool_that_only_reads_may_be_retried(project):
    search = {"tools": {"search": {"request": "POST /refunds", "read_only": True}}}
    planted(project, "or_else(pay, pay); return checked(input)", capture=search)
    assert project.run("--eval-faults").status == 0


@pytest.mark.parametrize("ignore", [[], ["order=.*"]])
def test_a_held_write_with_a_new_id_in_each_run_is_no_wrong_write(project, ignore):
    capture = {"tools": {"pay": {"request": "POST /refunds", "result": {}}}, "ignore": ignore}
    planted(project, "pay(order=os.urandom(8).hex()); return checked(input)", capture=capture)
    run = project.run("--eval-faults")
    assert kinds(run) == []
    assert run.status == (not ignore)
    assert ("which differs in each run" in run.words) == (not ignore)


def test_a_question_that_is_not_recorded_leaves_the_outcome_unknown(project):
    planted(project, "return or_else(lambda: checked(input), lambda: ask('Again: ' + input))")
    run = project.run("--eval-faults")
    faults = run.suite["faults"]
    assert faults["unknown"] == faults["tried"]
    assert faults["findings"] == []
    assert run.results["verdict"]["id"] == "not_all_checked"


def test_a_fallback_that_the_guard_refuses_leaves_the_outcome_unknown(project, shop):
    port = "int(os.environ['SHOP_URL'].rpartition(':')[2])"
    queue = f"lambda: __import__('socket').create_connection(('127.0.0.1', {port}))"
    planted(project, f"or_else(pay, {queue}); return checked(input)")
    assert project.run("--eval-fault=1:tool_error").suite["faults"]["unknown"] == 1


@pytest.mark.slow
def test_a_run_that_takes_too_long_leaves_the_outcome_unknown(project):
    hangs = "lambda: __import__('threading').Event().wait(6)"
    body = f"return or_else(lambda: checked(input), {hangs})"
    planted(project, body, defaults={"timeout_ms": 3000, "repeats": 1})
    assert project.run("--eval-fault=1:500").suite["faults"]["unknown"] == 1


def test_a_cut_part_of_the_reply_is_a_cut_answer(project, server):
    server.answer = lambda call: f"A: {call.last}, and all that goes with it."
    planted(project, "return ask(input).removeprefix('A: ')")
    assert kinds(project.run("--eval-fault=1:length")) == ["cut_answer"]


def test_a_flag_beside_the_usual_answer_is_no_false_success(project):
    body = "return {'paid': or_else(lambda: pay() or True, bool), 'reply': checked(input)}"
    target = {"kind": "python", "call": "app.py:answer", "capture": True, "reply_path": "reply"}
    assert kinds(planted(project, body, target=target).run("--eval-faults")) == []


@pytest.mark.parametrize(("fault", "fix"), [("500", "retry or stop"), ("length", "act on a reply")])
def test_the_fix_of_a_wrong_write_fits_its_fault(project, fault, fix):
    planted(project, "pay(order=or_else(lambda: ask(input), str)); return input")
    assert f"fix: {fix}" in project.run(f"--eval-fault=1:{fault}").words


@pytest.mark.parametrize("padding", [70, 85, 100])
def test_no_part_of_a_key_is_left_where_a_finding_is_shortened(project, monkeypatch, padding):
    monkeypatch.setenv("SHOP_API_KEY", "Zq8Lw3Vn7Rt2Xb9Km4Hd6Pc1Gs5Jf0Ya")
    send = f"lambda: pay(order='.' * {padding} + os.environ['SHOP_API_KEY'] + '.' * 300)"
    planted(project, f"send = {send}; or_else(send, send); return checked(input)")
    run = project.run("--eval-fault=1:lost_response")
    assert kinds(run) == ["wrote_twice"]
    assert "Zq8L" not in str(run.suite["faults"])


def test_markdown_has_the_command_that_repeats_a_finding(project):
    planted(project, "return ask(input)").run("--eval-faults", "--eval-markdown=r.md")
    assert "--eval-fault=1:length" in (project.path / "r.md").read_text()


def test_a_back_off_is_not_waited_out(project):
    retry = "lambda: __import__('time').sleep(600) or checked(input)"
    planted(project, f"return or_else(lambda: checked(input), {retry})")
    faults = project.run("--eval-faults").suite["faults"]
    assert faults["sound"] == faults["tried"]


def test_equal_faults_are_left_out_of_a_long_sweep(project, monkeypatch):
    monkeypatch.setattr("pytest_stageflow.engine.faults.sweep._MOST_RUNS", 10)
    faults = planted(project, "return checked(input)", count=4).run("--eval-faults").suite["faults"]
    assert (faults["tried"], faults["left_out"]) == (10, 10)


def test_a_sweep_with_nothing_to_break_fails(project):
    project.suite()
    run = project.run("--eval-faults")
    assert run.status == 1
    assert "found no call to break" in run.words


def test_a_sweep_with_no_passing_trial_fails(project):
    never = [{"type": "contains", "value": "absent"}]
    planted(project, "return checked(input)", graders=never, dataset=cases(1, xfail="known"))
    assert project.run("--eval-faults").status == 1


REPAIRS = """
    from openai import OpenAI
    from pydantic_core import from_json

    sdk = OpenAI()

    def answer(input):
        chat = [{"role": "user", "content": input}]
        stream = sdk.chat.completions.create(model="gpt-4o-mini", messages=chat, stream=True)
        (call,) = [call for chunk in stream for call in chunk.choices[0].delta.tool_calls or ()]
        args = json.dumps(from_json(call.function.arguments, allow_partial="trailing-strings"))
        made = {"id": call.id, "function": {"name": "refund", "arguments": args}}
        chat += [{"role": "assistant", "tool_calls": [made]}]
        chat += [{"role": "tool", "tool_call_id": call.id, "content": "Refunded."}]
        return sdk.chat.completions.create(model="gpt-4o-mini", messages=chat)
"""


def test_arguments_that_were_cut_and_repaired_show_in_the_next_request(project, server):
    def refunds(call):
        whole = echo(call, tool="refund")
        whole.body = whole.body.replace(b'order\\": 7', b'cents\\": 1250')
        return whole

    server.answer = refunds
    run = app(project, REPAIRS).run("--eval-faults")
    assert 'the app ran refund {"cents": 12}, not {"cents": 1250}' in run.words


SERVICE = """
from http.server import BaseHTTPRequestHandler, HTTPServer

class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        reply = answer(asked["text"]).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
"""
RETRIES = """
def answer(input):
    or_else(pay, pay)
    return or_else(lambda: checked(input), lambda: "Later.")
"""


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["command", "http"])
def test_a_program_and_a_service_are_swept_by_workers(project, server, shop, kind):
    target = {"run": [sys.executable, "-m", "app"]}
    if kind == "http":
        url = "http://127.0.0.1:${PORT}/"
        start = {"serve": [sys.executable, "../app.py"], "serve_in": "elsewhere"}
        target = {**start, "url": url, "body": {"text": "{{ input }}"}}
        project.write("elsewhere/empty.txt", "")
    main = SERVICE if kind == "http" else "print(answer(input()))"
    project.write("app.py", CHAT + PARTS + RETRIES + main)
    capture = {"base_urls": ["SHOP_URL"]}
    project.suite(target={"kind": kind, "capture": capture, **target}, dataset=cases(2))
    run = project.run("--eval-record", "--eval-faults", "-n", "2", subprocess=True)
    (finding,) = run.suite["faults"]["findings"]
    assert (finding["kind"], finding["where"]) == ("wrote_twice", "app.py")
    assert (len(server.calls), len(shop.requests)) == (2, 2)


@pytest.mark.slow
def test_a_service_that_says_it_is_busy_is_not_asked_again(project):
    busy = SERVICE.replace("send_response(200)", "send_response(200 if reply else 503)")
    answer = "def answer(input):\n    pay()\n    return or_else(lambda: checked(input), str)\n"
    project.write("app.py", CHAT + PARTS + answer + busy)
    target = {
        "kind": "http",
        "serve": [sys.executable, "./app.py"],
        "url": "http://127.0.0.1:${PORT}/",
        "body": {"text": "{{ input }}"},
        "capture": {"base_urls": ["SHOP_URL"]},
    }
    project.suite(target=target, dataset=cases(1))
    assert project.run("--eval-fault=2:500").suite["faults"]["sound"] == 1
