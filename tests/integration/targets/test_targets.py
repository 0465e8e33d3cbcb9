"""The prompt, python and recorded targets."""

import base64

import pytest
from harness import OPENAI, cases
from loopback import Say
from suite_parts import python

PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)


def prompt(**keys):
    return {"kind": "prompt", "model": OPENAI, "prompt": "{{ input }}", **keys}


def test_a_prompt_in_each_wire_format(project, server, model):
    project.suite(target=prompt(model=model, system="Be brief."))
    server.says('<think>hm</think>\n```json\n{"question": 1}\n```')
    output = project.run().output
    (call,) = server.calls
    assert (call.last, "Be brief." in str(call.body)) == ("question 0", True)
    assert not {"temperature", "top_p", "stream", "response_format"} & set(call.body)
    assert output["final_reply"] == output["summary"] == '```json\n{"question": 1}\n```'
    assert output["payload"] == {"question": 1}
    assert (output["turns"], output["status"], output["model"]) == (
        1,
        "success",
        call.body["model"],
    )
    assert (output["usage"]["tokens_in"], output["usage"]["cost_usd"] > 0) == (10, True)


@pytest.mark.parametrize("text", ["{# x {{7*7}}", 'Al "Bo" <&>', "{% raw %}\\n é 🙂\n"])
def test_case_data_reaches_the_model_as_it_is(project, server, text):
    project.suite(target=prompt(prompt="Q: {{ q }}"), dataset=[{"q": text}])
    project.run()
    assert server.calls[0].last == f"Q: {text}"


def test_a_list_is_one_case_and_its_name_is_no_method(project, server):
    template = "{{ items }} {{ input.items | join('+') }} {{ tag | tojson }}"
    project.suite(target=prompt(prompt=template), dataset=[{"items": ["a", "b"], "tag": "<é>"}])
    project.run()
    assert [call.last for call in server.calls] == ['["a", "b"] a+b "<é>"']


def test_messages_and_params(project, server):
    messages = [
        {"role": role, "content": f"{role}: {{{{ input }}}}"}
        for role in ("user", "assistant", "user")
    ]
    project.suite(target=prompt(prompt=None, messages=messages, params={"temperature": 0}))
    assert project.run().status == 0
    assert [m["content"] for m in server.calls[0].messages][1] == "assistant: question 0"
    assert server.calls[0].body["temperature"] == 0


def test_attachments_are_found_beside_the_dataset(project, server, model):
    project.write("data/scan.png", PNG)
    project.write("data/terms.pdf", b"%PDF-1.4 terms")
    project.write("data/cases.yaml", [{"files": ["scan.png", "terms.pdf"]}])
    target = prompt(model=model, prompt="question", attachments="{{ files }}")
    project.suite(target=target, dataset="data/cases.yaml")
    assert project.run().status == 0
    sent = str(server.calls[0].body)
    assert base64.b64encode(PNG).decode() in sent
    assert all(kind in sent for kind in ("image/png", "application/pdf"))


def test_the_output_schema_reaches_the_model_one_way_or_the_other(project, server):
    schema = {"type": "object", "required": ["action"]}
    project.suite(target=prompt(output_schema=schema), graders=[{"type": "schema"}])
    server.says({"action": "go"})
    assert project.run().status == project.run("--eval-model=openai/house-model").status == 0
    structured, plain = server.calls
    assert structured.body["response_format"]["json_schema"]["schema"] == schema
    assert '"required": ["action"]' in plain.messages[0]["content"]


def test_a_prompts_tool_calls_are_kept(project, server):
    project.suite(graders=[{"type": "tool_calls", "must_call": "look"}])
    server.says(Say(None, [("look", {"for": "it"})]))
    run = project.run()
    assert (run.status, run.output["tool_calls"][0]["args"]) == (0, {"for": "it"})


def test_which_model_wins(project, server):
    def used(*flags, own=None, default=None):
        project.suite("sub/demo", target=prompt(model=own), defaults={"model": default})
        assert project.run("--eval-cache=off", *flags).status == 0
        return server.calls[-1].body["model"]

    project.write("stageflow.yaml", "version: 1\nmodel: openai/manifest")
    assert used() == "manifest"
    project.write("pytest.ini", "[pytest]\nstageflow_model = openai/ini")
    assert used() == "ini"
    assert used(own="openai/own") == "own"
    assert used(own="openai/own", default="openai/default") == "default"
    assert used("--eval-model=openai/flag", default="openai/default") == "flag"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("raise KeyError('x')", "KeyError: 'x' (at app.py:1)"),
        ("assert False, 'broken'", "AssertionError: broken"),
        ("raise SystemExit(0)", "SystemExit"),
        ("return None", "no answer"),
        ("return ' '", "no answer"),
        ("return object()", "not text, JSON data or an Output"),
    ],
)
def test_a_function_that_gives_no_answer_is_an_error(project, body, message):
    run = python(project, f"def answer(): {body}")
    assert run.outcomes == {"errors": 1}
    assert message in run.trial["reason"]


def test_a_function_that_takes_too_long_is_an_error(project):
    source = "def answer(): __import__('time').sleep(2)"
    run = python(project, source, defaults={"timeout_ms": 300})
    assert run.outcomes == {"errors": 1}
    assert "no answer came in 0.3 s" in run.trial["reason"]


def test_a_function_never_sees_the_answers_and_cannot_change_the_case(project):
    source = """
        def answer(input, case):
            input["seen"].append(1)
            return f"question {input} {case!r}"
        """
    own = [{"type": "contains", "value": "hidden", "negate": True, "must_pass": True}]
    dataset = [{"input": {"seen": []}, "expected": "hidden", "output": "hidden", "graders": own}]
    run = python(project, source, dataset=dataset, defaults={"repeats": 2})
    assert run.outcomes == {"passed": 2}
    assert all("{'seen': [1]}" in trial["output"]["final_reply"] for trial in run.trials)


def test_functions_with_wide_fixtures_run_side_by_side(project):
    project.write(
        "conftest.py",
        """
        import pytest, threading
        @pytest.fixture(scope="module")
        def barrier():
            return threading.Barrier(4, timeout=30)
        """,
    )
    source = "def answer(input, barrier): barrier.wait(); return input"
    assert python(project, source, dataset=cases(8)).outcomes == {"passed": 8}


@pytest.mark.parametrize("autouse", [False, True])
def test_a_function_scoped_fixture_lasts_for_exactly_its_trial(project, autouse):
    project.write(
        "conftest.py",
        f"""
        import pytest, sqlite3, app
        @pytest.fixture(autouse={autouse})
        def db(monkeypatch):
            connection = sqlite3.connect(":memory:")
            monkeypatch.setattr(app, "DB", connection)
            yield
            connection.close()
        """,
    )
    source = f"""
        DB = None
        def answer(input{"" if autouse else ", db"}):
            DB.execute("create table once (x)")
            return input
        """
    assert python(project, source, dataset=cases(4)).outcomes == {"passed": 4}


def test_a_missing_fixture_is_counted_as_an_error(project):
    run = python(project, "def answer(question): return question")
    assert (run.outcomes, run.suite["errors"]) == ({"errors": 1}, 1)
    assert 'fixture "question" is missing' in run.text


def test_two_folders_may_each_have_an_app(project):
    for name in ("one", "two"):
        project.write(f"{name}/app.py", f"def answer(): return '{name}'")
        target = {"kind": "python", "call": "app:answer"}
        project.suite(f"{name}/demo", target=target, graders=[{"type": "contains", "value": name}])
    run = project.run()
    assert run.outcomes == {"passed": 2}
    assert "one/demo.eval.yaml  1/1" in run.text
