"""Simulated users, the user's own service, and MCP servers."""

import json
import socket
import sys

import pytest
from harness import OPENAI, cases
from loopback import Fail, Raw

SCENARIO = {"opening": "question", "persona": "Terse.", "goal": "A refund.", "facts": ["INV-7"]}
AGENT = {"kind": "agent", "model": OPENAI}


def is_user(call):
    return "You play a user" in json.dumps(call.body)


def simulate(project, server, *replies, target=AGENT, **keys):
    dataset = [{"input": SCENARIO, "expected": {"outcome": "the answer"}}]
    project.suite(target=target, dataset=dataset, conversation={"max_turns": 3}, **keys)
    remaining = iter(replies)
    server.answer = lambda call: next(remaining) if is_user(call) else "a question"
    return project.run()


@pytest.mark.parametrize(
    ("replies", "turns", "reason"),
    [
        ([{"status": "continue", "message": "more"}, {"status": "done"}], 2, "resolved"),
        ([{"status": "stuck", "message": "bye"}], 1, "abandoned"),
        (["plain words", "yes"], 3, "max_turns"),
        (["give it back", "Give it  back"], 2, "no_progress"),
        ([{"message": ""}], 1, "empty_message"),
    ],
)
def test_a_simulated_user_stops(project, server, replies, turns, reason):
    output = simulate(project, server, *replies).output
    assert (output["turns"], output["stop_reason"]) == (turns, reason)


def test_only_the_user_knows_the_facts_and_nobody_the_answer(project, server, model):
    run = simulate(project, server, "more", {"status": "done"}, defaults={"user_model": model})
    bodies = [json.dumps(call.body) for call in server.calls]
    assert ["INV-7" in body for body in bodies] == [False, True, False, True]
    assert not any("the answer" in body for body in bodies)
    assert project.run("--eval-cache=only").output == run.output


@pytest.mark.parametrize("reply", [{"status": "maybe"}, '{"message": "hel'])
def test_a_user_that_cannot_be_read_is_an_error(project, server, reply):
    run = simulate(project, server, reply)
    assert (run.trial["outcome"], run.output["turns"]) == ("error", 1)


def test_a_function_talks_to_a_simulated_user(project, server):
    project.write("app.py", "def chat(messages, input): return f'{len(messages)} {sorted(input)}'")
    target = {"kind": "python", "call": "app.py:chat"}
    run = simulate(project, server, "more", {"status": "done"}, target=target)
    assert run.output["final_reply"] == "3 ['opening']"


def service(server, **keys):
    server.answer = lambda call: Raw(json.dumps({"data": {"text": f"{call.body}"}}).encode())
    return {"kind": "http", "url": f"{server.url}/chat", "reply_path": "data.text", **keys}


def test_a_service_gets_the_cases_data_as_it_is_and_is_never_cached(project, server, monkeypatch):
    monkeypatch.setenv("PASS", "made-up-service-pass")
    given = {"q": 'question "{{7*7}}"', "n": [1]}
    body = {"q": "Q: {{ q }}", "n": "{{ n }}", "fixed": 2}
    target = service(server, body=body, headers={"X-Own": "${PASS}"})
    project.suite(target=target, dataset=[{"input": given}])
    assert project.run().outcomes == {"passed": 1}
    assert server.calls[0].body == {"q": 'Q: question "{{7*7}}"', "n": [1], "fixed": 2}
    server.answer = lambda call: Fail(500, call.headers["x-own"])
    run = project.run()
    assert (run.outcomes, len(server.calls)) == ({"errors": 1}, 2)
    assert "[redacted PASS]" in run.words


def test_a_service_holds_a_conversation(project, server):
    body = {"id": "{{ conversation_id }}", "text": "{{ message }}", "all": "{{ messages }}"}
    dataset = [{"input": {"script": ["one", "question"]}}]
    project.suite(target=service(server, body=body), dataset=dataset)
    assert project.run().output["turns"] == 2
    first, second = (call.body for call in server.calls)
    assert (first["id"], second["text"], len(second["all"])) == (second["id"], "question", 3)


def test_a_busy_service_is_asked_again(project, server, quick_retries):
    project.suite(target=service(server, body={"q": "{{ input }}"}))
    working = server.answer
    server.answer = lambda call: Fail(429) if call.number == 1 else working(call)
    assert (project.run().outcomes, len(server.calls)) == ({"passed": 1}, 2)


@pytest.mark.parametrize(
    ("keys", "message"),
    [({"reply_path": "text"}, "correct reply_path"), ({"url": "${NOT_SET}"}, "export NOT_SET")],
)
def test_a_services_mistakes_are_errors(project, server, keys, message):
    project.suite(target=service(server, body={}, **keys))
    run = project.run()
    assert (run.outcomes, message in run.words) == ({"errors": 1}, True)


@pytest.mark.parametrize(
    ("response", "outcome"),
    [
        (Raw(b"null"), "error"),
        (Raw(b'{"reply": "question'), "error"),
        (Raw(b"<html>question</html>", "text/html; charset=utf-8"), "error"),
        (Raw(b"data: question", "text/event-stream"), "error"),
        (Raw(b"a <b>question</b>", "text/html"), "passed"),
    ],
)
def test_a_response_that_is_no_answer_is_an_error(project, server, response, outcome):
    project.suite(target=service(server, body={}, reply_path=None))
    server.answer = lambda call: response
    assert project.run().trial["outcome"] == outcome


@pytest.mark.parametrize(("path", "outcome"), [("message", "failed"), ("message.content", "error")])
def test_a_services_tool_calls_are_not_lost(project, server, path, outcome):
    calls = [{"id": "1", "function": {"name": "refund", "arguments": "{}"}}]
    message = {"role": "assistant", "content": "done", "tool_calls": calls}
    graders = [{"type": "tool_calls", "must_not_call": ["refund"]}]
    project.suite(target=service(server, body={}, reply_path=path), graders=graders)
    server.answer = lambda call: Raw(json.dumps({"message": message}).encode())
    assert project.run().trial["outcome"] == outcome


def test_a_urls_variables_are_hidden_but_not_its_host(project, server, monkeypatch):
    monkeypatch.setenv("BASE", server.url)
    monkeypatch.setenv("HOOK", "made-up-hook-0123")
    project.suite(target=service(server, body={}, url="${BASE}/${HOOK}"))
    server.answer = lambda call: Fail(404, f"{server.url}{call.path}")
    reason = project.run().trial["reason"]
    assert reason.startswith("${BASE}/${HOOK}")
    assert f"{server.url}/[redacted HOOK]" in reason


@pytest.mark.parametrize(
    ("keys", "given", "status", "message"),
    [
        ({"body": {"q": "{{ input }}"}}, SCENARIO, 2, "body takes no turns"),
        ({"headers": {"X-User": "Zoë"}}, "question", 2, '"X-User" is not ASCII'),
        ({}, {"script": "question", "tool_mocks": {"a": {"result": 1}}}, 2, "its own tool"),
    ],
)
def test_what_a_service_cannot_be_sent(project, server, keys, given, status, message):
    project.suite(target=service(server, **keys), dataset=[{"input": given}])
    run = project.run("--collect-only")
    assert (run.status, message in run.words) == (status, True)


def test_a_service_that_is_down_is_reported_once(project, server, quick_retries):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{reserved.getsockname()[1]}"
        project.suite(target=service(server, url=url), dataset=cases(5))
        run = project.run()
    assert (run.outcomes, run.text.count("ERROR at setup")) == ({"errors": 5}, 1)


MCP_SERVER = """
    from mcp.server import MCPServer

    server = MCPServer("shop")

    @server.tool()
    def price(item: str) -> str:
        return f"{item} costs 3"

    @server.tool()
    def order(item: str) -> str:
        open("ordered", "w").close()
        return "ordered"

    server.run()
"""


def shop(project, conversation):
    pytest.importorskip("mcp")
    servers = {"shop": {"command": sys.executable, "args": ["shop.py"]}}
    calls = [("shop.price", {"item": "tea"}), ("shop.price", {}), ("shop.order", {"item": "tea"})]
    project.play(*calls, target={"tools": {"mcp_servers": servers}}, conversation=conversation)
    return project.run("--eval-allow-real-tools")


@pytest.mark.parametrize(("policy", "ordering"), [("workspace", "stubbed"), ("real", "ran")])
@pytest.mark.slow
def test_a_real_mcp_server(project, policy, ordering):
    project.write("shop.py", MCP_SERVER)
    keys = {"tools": policy, "allow_real_tools": True, "read_only_tools": ["shop.price"]}
    run = shop(project, keys)
    assert (run.policy_outcomes, run.tool_results[0]) == (["ran", "ran", ordering], "tea costs 3")
    assert run.output["tool_calls"][1]["status"] == "error"
    assert (project.path / "ordered").exists() == (ordering == "ran")


def test_a_servers_tool_names_are_checked_and_its_variables_hidden(project, monkeypatch):
    pytest.importorskip("mcp")
    monkeypatch.setenv("PAT", "made-up-pat-0123")
    project.write("shop.py", MCP_SERVER.replace("{item} costs 3", "{__import__('os').getenv('A')}"))
    servers = {"shop": {"command": sys.executable, "args": ["shop.py"], "env": {"A": "${PAT}"}}}
    project.play(
        ("shop.price", {"item": "tea"}),
        target={"tools": {"mcp_servers": servers}},
        conversation={"read_only_tools": ["shop.price"]},
        graders=[{"type": "tool_calls", "must_not_call": ["shop.ordr"]}],
    )
    run = project.run()
    assert (run.status, run.tool_results) == (1, ["[redacted PAT]"])
    assert 'did you mean "shop.order"?' in run.words


def test_an_mcp_server_that_does_not_start_is_an_error(project):
    project.write("shop.py", "raise SystemExit('no database')")
    run = shop(project, {})
    assert (run.outcomes, "did not start: no database" in run.words) == ({"errors": 1}, True)
