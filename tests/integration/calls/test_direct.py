"""`client: direct` and `stageflow_client` in a run. `test_direct_parity.py` has the wire."""

import os
import shutil
import ssl
import subprocess

import pytest
from apps import app, point_apps_at
from harness import ANTHROPIC, OPENAI, OPENAI_KEY, cases
from loopback import Fail, Say, Server

DIRECT = {"name": OPENAI, "client": "direct"}
INI = "[pytest]\nstageflow_client = direct\n"


def prompt(model=DIRECT, **keys):
    return {"kind": "prompt", "model": model, "prompt": "{{ input }}", **keys}


def clients(server):
    """Who sent each call. The openai package, which litellm uses, names itself."""
    agents = (call.headers.get("user-agent", "") for call in server.calls)
    return ["direct" if "aiohttp" in agent else "litellm" for agent in agents]


def test_a_judged_run_never_imports_litellm(project, server):
    server.says("question", judge={"reason": "fine", "pass": True, "score": 1})
    spy = "import sys\ndef pytest_unconfigure():\n    print('litellm:', 'litellm' in sys.modules)"
    project.write("conftest.py", spy)
    project.write("pytest.ini", INI)
    project.suite(graders=[{"type": "rubric", "rubric": "It is polite."}])
    run = project.run(subprocess=True)
    assert (run.status, len(server.calls)) == (0, 2)
    assert "litellm: False" in run.text
    assert "Unclosed" not in run.text
    assert run.suite["cost_usd"] > 0


def test_the_clients_share_the_cache_of_a_tool_loop(project, server):
    server.answer = lambda call: "question" if call.after_tool else Say(calls=[("Glob", {})])
    for model in (DIRECT, OPENAI):
        project.suite(target={"kind": "agent", "model": model, "tools": {"builtin": ["Glob"]}})
        assert project.run().status == 0
        assert clients(server) == ["direct", "direct"]


def test_faults_are_retried_and_a_refused_key_is_not_shown(bench, server, quick_retries):
    server.answer = lambda call: Fail(503) if call.number < 3 else call.last
    bench.suite(target=prompt())
    assert (bench.run().trial["outcome"], len(server.calls)) == ("passed", 3)
    server.answer = lambda call: Fail(401, f"Incorrect API key provided: {OPENAI_KEY}")
    bench.suite(target=prompt(), dataset=cases(1, input="another"))
    error = bench.run().trial["reason"]
    assert "check OPENAI_API_KEY" in error
    assert OPENAI_KEY not in error


def test_a_slow_server_times_out(bench, server):
    server.answer = lambda call: server.closing.wait(5)
    bench.suite(target=prompt(), defaults={"timeout_ms": 50, "retries": 0})
    assert "no answer came in time" in bench.run().trial["reason"]


@pytest.mark.parametrize("address", [None, "localhost-without-a-scheme/v1"])
def test_a_wrong_address_is_named(bench, address, quick_retries):
    bench.suite(target=prompt(DIRECT | {"api_base": address}))
    assert "nothing answers at" in bench.run().trial["reason"]


def test_a_server_of_the_users_needs_no_key_but_an_address(bench, server):
    del os.environ["OPENAI_API_KEY"]
    bench.suite(target=prompt({"name": "hosted_vllm/mine", "client": "direct"}))
    assert "export HOSTED_VLLM_API_BASE" in bench.run().trial["reason"]
    address = server.url.replace("//", "//me:made-up-password@") + "/v1?team=a"
    bench.suite(target=prompt(DIRECT | {"api_base": address}))
    assert bench.run().trial["outcome"] == "passed"
    assert server.calls[0].path == "/v1/chat/completions?team=a"
    assert server.calls[0].headers["authorization"].startswith("Basic ")


@pytest.mark.parametrize(
    ("target", "words"),
    [
        (prompt(DIRECT | {"name": ANTHROPIC}), "cannot call anthropic/"),
        (prompt(DIRECT | {"name": "claude-sonnet-4-5"}), "cannot call claude"),
        (prompt(DIRECT | {"name": "local/model"}), "cannot call local/"),
        (prompt(DIRECT | {"name": "openai/o1-pro"}), "speaks Chat Completions"),
        (prompt(DIRECT | {"name": "openai/responses/gpt-4o"}), "speaks Chat Completions"),
        (prompt(DIRECT | {"params": {"drop_params": True}}), '"drop_params"'),
        (prompt(params={"mock_response": "question"}), '"mock_response"'),
        ({"kind": "agent", "model": DIRECT | {"name": "openai/gpt-5.6"}}, "reasoning_effort: none"),
        (prompt(DIRECT | {"client": "driect"}), 'did you mean "direct"'),
    ],
)
def test_what_it_cannot_do_is_a_collection_error(bench, target, words):
    bench.suite(target=target)
    assert words in bench.mistake()
    assert "demo.eval.yaml:" in bench.mistake()


def test_a_judge_is_checked_at_collection_too(bench):
    bench.suite(defaults={"judge": DIRECT | {"name": ANTHROPIC}})
    assert "cannot call anthropic/" in bench.mistake()


def test_the_ini_key_leaves_to_litellm_what_cannot_be_direct(project, server):
    project.write("pytest.ini", INI)
    models = [OPENAI, ANTHROPIC, DIRECT | {"client": "litellm"}]
    models.append({"name": OPENAI, "params": {"drop_params": True}})
    for number, model in enumerate(models):
        project.suite(
            f"s{number}", target=prompt(model), dataset=cases(1, input=f"question {number}")
        )
    assert project.run().status == 0
    server.calls.sort(key=lambda call: call.last)
    assert clients(server) == ["direct", "litellm", "litellm", "litellm"]


def test_the_ini_key_refuses_other_values(project):
    project.write("pytest.ini", "[pytest]\nstageflow_client = fast\n")
    assert "must be litellm or direct" in project.run().text


def test_the_ini_key_does_not_go_past_a_mock_of_litellm(project, server, monkeypatch):
    import litellm

    real = litellm.acompletion
    monkeypatch.setattr(
        litellm, "acompletion", lambda **given: real(**given, mock_response="question")
    )
    project.write("pytest.ini", INI)
    project.suite()
    assert "litellm.acompletion is patched" in project.run().words
    assert not server.calls


def test_a_reply_through_a_patched_aiohttp_is_not_stored(bench, server, monkeypatch):
    import aiohttp

    real = aiohttp.ClientSession.post
    monkeypatch.setattr(
        aiohttp.ClientSession, "post", lambda *given, **named: real(*given, **named)
    )
    bench.suite(target=prompt())
    assert "aiohttp.ClientSession.post is patched" in bench.run().trial["gaps"][0]
    assert not list(bench.path.glob(".stageflow/cache/*/*.json"))


def test_capture_leaves_a_direct_judge_alone(project, server, monkeypatch):
    point_apps_at(server.url, monkeypatch)
    server.says("question 0", judge={"reason": "fine", "pass": True, "score": 1})
    app(project, graders=[{"type": "rubric", "rubric": "It is polite.", "judge": DIRECT}])
    trial = project.run().trial
    assert (trial["outcome"], trial["gaps"], len(trial["output"]["model_calls"])) == (
        "passed",
        [],
        1,
    )
    assert clients(server)[1] == "direct"


def test_a_dry_run_gives_the_same_price(project, server):
    lines = []
    for model in (DIRECT, OPENAI):
        project.suite(target=prompt(model), dataset=cases(100))
        lines.append(
            [line for line in project.run("--eval-dry-run").text.split("\n") if "$" in line]
        )
    assert lines[0] == lines[1] != []
    assert not server.calls


def test_proxy_variables(bench, server, refusing_url, quick_retries):
    os.environ["HTTP_PROXY"] = server.url.replace("//", "//me:made-up-password@")
    bench.suite(target=prompt(DIRECT | {"api_base": refusing_url}))
    assert bench.run().trial["outcome"] == "passed"
    assert server.calls[0].path == f"{refusing_url}/chat/completions"
    assert "proxy-authorization" in server.calls[0].headers
    os.environ["NO_PROXY"] = "127.0.0.1"
    bench.suite(target=prompt(DIRECT | {"api_base": refusing_url}), dataset=cases(1, input="new"))
    assert "nothing answers" in bench.run().trial["reason"]


@pytest.fixture
def private_server(tmp_path):
    """An HTTPS server, and the file of the certificate that it signed itself."""
    if not shutil.which("openssl"):
        pytest.skip("needs openssl")
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    command = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1"
    names = "-subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    files = ["-out", certificate, "-keyout", key]
    subprocess.run([*command.split(), *names.split(), *files], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    server = Server()
    server.socket = context.wrap_socket(server.socket, server_side=True)
    yield server.url.replace("http:", "https:"), str(certificate)
    server.close()


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "SSL_VERIFY"])
def test_a_private_certificate_must_be_named(bench, private_server, variable, quick_retries):
    address, certificate = private_server
    bench.suite(target=prompt(DIRECT | {"api_base": address}))
    assert "set SSL_CERT_FILE" in bench.run().trial["reason"]
    os.environ[variable] = certificate + ".missing"
    assert bench.run().trial["outcome"] == "error"
    os.environ[variable] = certificate
    assert bench.run().trial["outcome"] == "passed"
