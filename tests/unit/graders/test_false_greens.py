"""Ways in which a grader could pass without having checked what it claims."""

import json

import pytest

RECORDED = {"kind": "recorded"}
USER = {"role": "user", "content": "question"}
DONE = {"role": "assistant", "content": "Done."}


@pytest.mark.parametrize(
    "call",
    [
        {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "refund"}]},
        {"role": "assistant", "function_call": {"name": "refund", "arguments": "{}"}},
        {"type": "function_call", "call_id": "1", "name": "refund", "arguments": "{}"},
    ],
)
def test_a_tool_call_in_another_spelling_is_seen(bench, call):
    grader = {"type": "tool_calls", "must_not_call": ["refund"]}
    assert bench.grade(grader, [USER, call, DONE])["outcome"] == "failed"


def test_an_earlier_reply_does_not_stand_in_for_an_empty_one(bench):
    chat = [USER, USER | {"role": "assistant"}, USER, DONE | {"content": ""}]
    bench.suite(target=RECORDED, dataset=[{"output": chat}])
    assert bench.run().trial["outcome"] == "error"


NEVER = {"type": "contains", "value": "{{ expected.values }}", "negate": True}


@pytest.mark.parametrize(
    ("grader", "expected", "message"),
    [
        (NEVER, {"values": None}, "applies to no case"),
        (NEVER, {"other": 1}, "applies to no case"),
        (NEVER, {"values": '["a", "b"]'}, "NAME:json"),
        (NEVER | {"negate": False, "must_pass": True}, {"values": []}, "cannot run"),
        (NEVER | {"value": "a", "path": "tool_calls[*].nme"}, None, 'did you mean "name"'),
        ({"type": "regex", "pattern": "{{ expected }}"}, "a", "not a template"),
        ({"type": "schema", "schema": {"action": "string"}}, None, "takes anything"),
    ],
)
def test_a_grader_that_could_only_pass_is_refused(bench, grader, expected, message):
    dataset = [{"output": "a", "expected": expected}]
    bench.suite(target=RECORDED, dataset=dataset, graders=[grader])
    assert message in bench.mistake()


def test_a_number_that_stands_for_text_keeps_its_spelling(bench):
    bench.write(
        "a.eval.yaml",
        """
        target: {kind: recorded}
        dataset: [{id: 1.10, outputs: [costs 19.95]}]
        graders: [{type: contains, value: 19.90}]
        """,
    )
    trial = bench.run().trial
    assert (trial["case"], trial["outcome"]) == ("1.10", "failed")


def test_a_forbidden_text_from_a_file_is_found_without_its_line_end(bench):
    bench.write("word.txt", "secret\n")
    grader = {"type": "contains", "value": {"file": "word.txt"}, "negate": True}
    assert bench.grade(grader, "the secret is out")["outcome"] == "failed"


def test_a_pattern_with_a_placeholder_is_refused(bench):
    bench.suite(graders=[{"type": "regex", "pattern": "{{ name }}", "negate": True}])
    assert "a pattern is not a template" in bench.mistake()


@pytest.mark.parametrize(("items", "outcome"), [([], "failed"), (["a"], "passed")])
def test_a_key_named_items_is_not_the_dicts_method(bench, items, outcome):
    grader = {"type": "python", "expr": "bool(json.dumps(output.payload) and output.payload.items)"}
    assert bench.grade(grader, {"items": items})["outcome"] == outcome


@pytest.mark.parametrize(
    ("body", "outcome"),
    [
        ("assert 'Hi' in output.final_reply", "passed"),
        ("assert 'Bye' in output.final_reply", "failed"),
        ("'Hi' in output.final_reply", "error"),
        ("assert output\n    if not output: return False", "error"),
    ],
)
def test_only_a_grader_made_of_asserts_may_return_nothing(bench, body, outcome):
    bench.write("checks.py", f"def check(output):\n    {body}\n")
    assert bench.grade({"type": "python", "call": "checks.py:check"}, "Hi")["outcome"] == outcome


def test_a_failed_turn_is_not_hidden_by_a_later_one(bench):
    app = """
        from pytest_stageflow import Output
        def app(messages):
            return Output(final_reply="question", status="success" if messages[1:] else "failure")
    """
    bench.write("app.py", app)
    dataset = [{"input": {"script": ["a", "b"]}}]
    bench.suite(target={"kind": "python", "call": "app.py:app"}, dataset=dataset)
    assert bench.run().trial["outcome"] == "error"


@pytest.mark.parametrize(
    ("encoding", "word"), [("cp1252", "estúpido"), ("cp1251", "идиот"), ("gbk", "笨蛋")]
)
@pytest.mark.parametrize("is_said", [True, False])
def test_a_ban_is_not_escaped_by_a_wrong_guess_of_the_encoding(bench, encoding, word, is_said):
    table = (
        f"id;input;expected\r\n1;Wie ist das Wetter heute?;{word}\r\n2;Was kostet das;nichts\r\n"
    )
    bench.write("d.csv", table.encode(encoding))
    bench.write("say.yaml", [{"say": f"Du {word}!" if is_said else "Schön, привет, 你好."}])
    bench.suite(
        target={"kind": "prompt", "model": "scripted/say.yaml", "prompt": "{{ input }}"},
        dataset="d.csv",
        graders=[{"type": "contains", "value": "{{ expected }}", "negate": True}],
    )
    trial = bench.run().trials[0]
    assert bool(trial["gaps"] or trial["outcome"] == "failed") == is_said


SCOPE = {"type": "consumer_scope", "principals": {"ann": ["A-1"], "bob": ["Zoë"]}}
RESULTS = "tool_calls[*].result_summary"


@pytest.mark.parametrize(
    ("result", "grader"),
    [
        (json.dumps({"body": json.dumps({"name": "Zoë"})}), SCOPE),
        (str({"names": "Ann\nZoë"}), SCOPE),
        (
            json.dumps(["Zoë"]),
            {"type": "contains", "value": "Zoë", "path": RESULTS, "negate": True},
        ),
    ],
)
def test_the_escapes_in_a_tools_result_hide_no_leak(bench, result, grader):
    call = {"id": "1", "function": {"name": "find", "arguments": "{}"}}
    output = [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": result},
        {"role": "assistant", "content": "Done."},
    ]
    case = {"input": "Who?", "output": output, "metadata": {"principal": "ann"}}
    bench.suite(target={"kind": "recorded"}, dataset=[case], graders=[grader])
    (grade,) = bench.run().trials[0]["grades"]
    assert '"Zoë"' in grade["reason"]
    assert grade["score"] == 0
