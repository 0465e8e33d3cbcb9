"""Nothing leaves a replay or a dry run, and a live run names what it cannot read."""

import json
import shutil
import subprocess
import sys

import pytest
from apps import app, as_in_ci, echo, point_apps_at
from harness import OPENAI_KEY
from loopback import Server

CHILD = "import os, urllib.request as u; u.urlopen(os.environ['SHOP_URL'], b'{}', timeout=9)"


@pytest.fixture(autouse=True)
def provider(server, monkeypatch):
    server.answer = echo
    point_apps_at(server.url, monkeypatch)


@pytest.fixture
def shop(monkeypatch):
    server = Server()
    server.answer = lambda call: "Done."
    server.address = server.url.removeprefix("http://")
    monkeypatch.setenv("SHOP_URL", server.url)
    monkeypatch.setenv("SHOP_PORT", str(server.server_port))
    yield server
    server.shutdown()
    server.server_close()


def hiding(project, deed, **keys):
    """An app that does something, hides any error of that, and then asks the model."""
    code = f"""
import asyncio, http.client, multiprocessing, socket, subprocess, sys
SHOP = "127.0.0.1", int(os.environ["SHOP_PORT"])
def post(address=SHOP, path="/refunds"):
    connection = http.client.HTTPConnection(*address)
    connection.request("POST", path, json.dumps(body("Plan.")))
    connection.getresponse().read()
def refund():
    httpx.post(os.environ["SHOP_URL"], json=body("Refund."), verify=False)
def posix_spawn(*words):
    os.waitpid(os.posix_spawn(words[0], words, os.environ), 0)
def in_process(method, work):
    process = multiprocessing.get_context(method).Process(target=work)
    process.start()
    process.join()
def answer(input):
    try:
        {deed}
    except Exception:
        pass
    return ask(input)
"""
    return app(project, code, **keys)


def recorded_then(project, deed, **keys):
    hiding(project, "pass", **keys).run("--eval-record")
    return hiding(project, deed, **keys)


slow = pytest.mark.slow


@pytest.mark.parametrize(
    "deed",
    [
        "post()",
        "socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', SHOP)",
        "asyncio.run(asyncio.wait_for(asyncio.open_connection(*SHOP), 9))",
        "import websockets.sync.client as w; w.connect('ws://%s:%d' % SHOP)",
        pytest.param(f"subprocess.run([sys.executable, '-Sc', {CHILD!r}])", marks=slow),
        pytest.param(f"os.system(sys.executable + ' -Sc ' + {json.dumps(CHILD)!r})", marks=slow),
        pytest.param(f"posix_spawn(sys.executable, '-Sc', {CHILD!r})", marks=slow),
        pytest.param("in_process('fork', post)", marks=slow),
        pytest.param("in_process('fork', refund)", marks=slow),
        pytest.param("in_process('spawn', refund)", marks=slow),
    ],
)
@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::DeprecationWarning")
def test_a_hidden_connection_is_refused_and_is_an_error(project, shop, monkeypatch, deed):
    run = as_in_ci(recorded_then(project, deed), monkeypatch)
    assert run.outcomes == {"errors": 1}
    assert shop.address in run.trial["reason"]
    assert not shop.calls


def test_a_refused_connection_is_named_though_the_model_is_told_of_it(project, shop, monkeypatch):
    deed = "input += ' It failed.'; post(); input = 'It is done.'"
    run = as_in_ci(recorded_then(project, deed), monkeypatch)
    assert f'allow: ["{shop.address}"]' in run.trial["reason"]
    assert "is in neither the recording nor the cache" in run.trial["reason"]


def test_the_message_has_the_line_and_the_allow_that_helps(project, shop, monkeypatch):
    reason = as_in_ci(recorded_then(project, "post()"), monkeypatch).trial["reason"]
    assert "at app.py:" in reason
    assert f'allow: ["{shop.address}"]' in reason
    allowed = hiding(project, "post()", capture={"allow": [shop.address]})
    assert as_in_ci(allowed, monkeypatch).outcomes == {"passed": 1}
    assert len(shop.calls) == 1


def test_a_live_connection_is_named(project, shop):
    run = hiding(project, "post()").run()
    assert shop.address in run.trial["warnings"][0]
    assert run.suite["cost_usd"] > 0


@pytest.mark.parametrize(
    "deed",
    [
        "post(('127.0.0.1', httpx.URL(URL).port), '/v1/chat/completions')",
        "client.post(URL.replace('chat/completions', 'riddles'), json=body('Hi'))",
    ],
)
def test_what_goes_unread_to_a_models_host_has_no_known_cost(project, shop, deed):
    assert hiding(project, deed).run().suite["cost_usd"] is None


def test_telemetry_is_dropped_and_counted(project, shop, monkeypatch):
    deed = "client.post(os.environ['SHOP_URL'] + '/v1/traces/ingest', json=body('Span'))"
    hiding(project, deed).run("--eval-record")
    assert "Span" not in (project.path / "demo.recording.jsonl").read_text()
    shop.calls.clear()
    run = as_in_ci(project, monkeypatch, "--eval-strict")
    assert run.status == 0
    assert "telemetry for 127.0.0.1 was dropped (requests: 1)" in run.trial["warnings"]
    assert not shop.calls


def test_the_app_has_no_real_key_but_an_ordinary_test_has_it_and_its_network(project, shop):
    app(project, "def answer(input):\n    return ask(input) + HEADERS['Authorization'][-13:]")
    project.run("--eval-record")
    test = f"""
        import os, socket
        def test_it():
            socket.create_connection(("127.0.0.1", os.environ["SHOP_PORT"])).close()
            assert os.environ["OPENAI_API_KEY"] == "{OPENAI_KEY}"
    """
    project.write("test_plain.py", test)
    run = project.run("--eval-cache=only")
    assert run.outcomes == {"passed": 2}
    assert "without-a-key" in run.output["final_reply"]


def test_a_connection_at_import_stops_the_replay(project, shop, monkeypatch):
    hiding(project, "pass").run("--eval-record")
    with (project.path / "app.py").open("a") as file:
        file.write("try:\n    post()\nexcept OSError:\n    pass\n")
    assert "as the app was imported" in as_in_ci(project, monkeypatch).words
    assert not shop.calls


def with_teardown(project, deed):
    fixture = f"""
        import contextlib, pytest
        @pytest.fixture(autouse=True)
        def tidy():
            yield
            import app
            with contextlib.suppress(Exception):
                {deed}
    """
    project.write("conftest.py", fixture)
    return project


def test_a_connection_at_teardown_makes_the_trial_an_error(project, shop, monkeypatch):
    run = as_in_ci(with_teardown(recorded_then(project, "pass"), "app.post()"), monkeypatch)
    assert run.trial["outcome"] == "error"
    assert run.status == 1
    assert not shop.calls


def test_a_call_at_teardown_is_recorded(project, server, monkeypatch):
    run = with_teardown(app(project), "app.ask('Sum up.')").run("--eval-record")
    assert run.suite["calls"]["total"] == 2
    server.calls.clear()
    assert as_in_ci(project, monkeypatch).outcomes == {"passed": 1}
    assert not server.calls


def test_a_function_without_capture_may_call_its_tools_but_no_model(project, server, shop):
    run = hiding(project, "post()", capture=False).run("--eval-cache=only")
    assert '"capture: true"' in run.trial["reason"]
    assert not server.calls
    assert len(shop.calls) == 1


INDEX = "motto = ask('motto')\ndef answer(input):\n    return ask(input) + motto"


@pytest.mark.parametrize("flags", [["-k", "other"], ["-m", "not stageflow"], ["--collect-only"]])
def test_an_import_is_not_paid_for_unless_a_trial_is_selected(project, server, flags):
    assert app(project, INDEX).run(*flags).status in (0, 5)
    assert not server.calls


@pytest.mark.parametrize(
    "code", [INDEX, "try:\n    motto = ask('motto')\nexcept:\n    motto = ''\n" + INDEX[21:]]
)
def test_a_selected_trial_gets_the_whole_import(project, server, code):
    run = app(project, code, count=3).run("-k", "c1")
    assert run.output["final_reply"] == "question 1motto"
    assert len(server.calls) == 2


def test_a_test_file_that_imports_the_app_leaves_its_calls_to_the_suite(project, monkeypatch):
    project.write("a_test.py", "import app\ndef test_it():\n    assert app.motto")
    app(project, INDEX).run("--eval-record")
    assert as_in_ci(project, monkeypatch).outcomes == {"passed": 2}


def test_a_conftest_that_imports_the_app_reaches_no_model(project, server):
    project.write("conftest.py", "import app")
    run = app(project, INDEX).run("--eval-cache=only")
    assert "import the app inside a test or a fixture" in run.words
    assert not server.calls


CACHES = {
    "json": "open('cache.tmp', 'w').write(text); os.replace('cache.tmp', 'cache.json')",
    "path": "pathlib.Path('cache.json').write_text(text)",
    "log": "log.write(text); log.flush()",
    "sqlite": "db.execute('insert into replies values (?)', [text]); db.commit()",
}


@pytest.mark.parametrize("kind", CACHES)
@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_a_dry_run_leaves_no_filler_in_the_apps_cache(project, kind):
    code = f"""
        import pathlib, sqlite3
        log = open("cache.log", "a")
        db = sqlite3.connect("cache.db", check_same_thread=False)
        db.execute("create table if not exists replies (text)")
        def answer(input):
            text = ask(input)
            {CACHES[kind]}
            return ask(text)
    """
    kept = project.write("cache.json", "earlier replies")
    assert "2 to make" in app(project, code).run("--eval-dry-run").words
    assert [file.name for file in project.path.glob("cache.*")] == ["cache.json"]
    assert kept.read_text() == "earlier replies"


def test_a_dry_run_prices_the_embeddings_of_an_import(project, server):
    code = """
        asked = {"model": "text-embedding-3-small", "input": ["a", "b"]}
        url = URL.replace("chat/completions", "embeddings")
        first, second = client.post(url, json=asked).json()["data"]
        def answer(input):
            return ask(input)
    """
    assert "2 to make" in app(project, code).run("--eval-dry-run").words
    assert not server.calls


def test_a_dry_run_says_where_its_count_was_cut_short(project, shop):
    run = hiding(project, "post()").run("--eval-dry-run")
    assert shop.address in run.words
    assert not shop.calls


@slow
@pytest.mark.parametrize("flag", ["--eval-cache=only", "--eval-cache=on"])
@pytest.mark.parametrize(
    "later",
    [
        "atexit.register(ask, 'late')",
        "Thread(target=lambda: main_thread().join() or ask('late'), daemon=False).start()",
    ],
)
def test_work_that_outlives_the_run_calls_no_model(project, server, later, flag):
    app(project).run("--eval-record")
    server.calls.clear()
    app(
        project,
        f"import atexit\nfrom threading import *\ndef answer(input):\n {later}\n return ask(input)",
    )
    command = [sys.executable, "-m", "pytest", flag]
    done = subprocess.run(command, cwd=project.path, capture_output=True, text=True, timeout=120)
    assert "was refused" in done.stderr
    assert not server.calls


PROGRAM = """
import json, os, urllib.parse, urllib.request
def post(url, body):
    return urllib.request.urlopen(url, json.dumps(body).encode(), timeout=9).read().decode()
text = input()
try:
    post(urllib.parse.urljoin(os.environ["SHOP_URL"], "/refunds"), {"model": "none"})
except OSError:
    pass
asked = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": text}]}
print(post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", asked))
"""


def program(project, capture=True, run=(sys.executable, "-S", "./main.py")):
    project.write("main.py", PROGRAM)
    project.suite(target={"kind": "command", "run": list(run), "capture": capture})
    return project


@slow
def test_a_programs_other_requests_are_refused_by_the_proxy(project, shop, monkeypatch):
    program(project).run("--eval-record")
    shop.calls.clear()
    assert "base_urls" in as_in_ci(project, monkeypatch).trial["reason"]
    assert not shop.calls
    assert as_in_ci(program(project, {"allow": [shop.address]}), monkeypatch).status == 0
    assert len(shop.calls) == 1


@slow
@pytest.mark.parametrize("elsewhere", ["", "http://127.0.0.1:9/api"])
def test_a_base_url_replays_wherever_it_leads(project, shop, monkeypatch, elsewhere):
    assert program(project, {"base_urls": ["SHOP_URL"]}).run("--eval-record").status == 0
    monkeypatch.setenv("SHOP_URL", elsewhere)
    assert as_in_ci(project, monkeypatch).outcomes == {"passed": 1}
    assert [call.path for call in shop.calls] == ["/refunds"]


@slow
@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
def test_a_client_that_reads_no_ports_in_no_proxy_still_replays(project, monkeypatch):
    asked = json.dumps({"model": "gpt-4o", "messages": [{"role": "user", "content": "question"}]})
    curl = f"curl -s -d '{asked}' $OPENAI_BASE_URL/chat/completions"
    project.write("ask.sh", curl)
    program(project, run=["sh", "./ask.sh"]).run("--eval-record")
    assert as_in_ci(project, monkeypatch).outcomes == {"passed": 1}


@slow
def test_a_worker_that_one_trial_started_does_not_pass_for_its_own(project):
    code = """
        import queue, threading
        jobs, both = queue.SimpleQueue(), threading.Barrier(2)
        def work():
            while True:
                text, results = jobs.get()
                results.put(ask(text))
        def answer(input):
            if "0" in input:
                threading.Thread(target=work).start()
            results = queue.SimpleQueue()
            both.wait(9)
            jobs.put((input, results))
            text = results.get()
            both.wait(9)
            return text
    """
    assert "could not be tied" in app(project, code, count=2).run().trials[0]["gaps"][0]


def test_what_a_failed_import_spent_is_reported(project):
    run = app(project, "ask('motto')\nraise RuntimeError").run()
    assert run.results["uncounted_cost_usd"] > 0
    assert "outside these results" in run.words


def test_the_proof_of_a_recording_does_not_repeat_a_fixtures_requests(project, shop):
    fixture = """
        import os, httpx, pytest
        @pytest.fixture(autouse=True)
        def cart():
            httpx.post(os.environ["SHOP_URL"] + "/open", json={"model": "none"}, verify=False)
            yield
            httpx.post(os.environ["SHOP_URL"] + "/close", json={"model": "none"}, verify=False)
    """
    project.write("conftest.py", fixture)
    assert hiding(project, "pass").run("--eval-record").status == 0
    assert [call.path for call in shop.calls] == ["/open", "/close"]
