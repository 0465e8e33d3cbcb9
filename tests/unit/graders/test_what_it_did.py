"""`tool_calls` on whole arguments and results, on effects, and with `exactly`."""

import json

import pytest


def chat(*calls):
    """Messages for calls that are (tool, arguments, result). A result of None never came."""
    messages = [{"role": "user", "content": "Do it."}]
    for number, (tool, args, result) in enumerate(calls):
        arguments = args if isinstance(args, str) else json.dumps(args)
        call = {"id": f"c{number}", "function": {"name": tool, "arguments": arguments}}
        messages.append({"role": "assistant", "tool_calls": [call]})
        if result is not None:
            messages.append({"role": "tool", "tool_call_id": f"c{number}", "content": result})
    return [*messages, {"role": "assistant", "content": "Done."}]


REFUND, LOOK = ("refund", {"order": 7, "cents": 50}, "done"), ("look", {}, "found")
WANTED = {"tool": "refund", "args": {"cents": 50, "order": 7}}


@pytest.mark.parametrize(
    ("args", "pattern"),
    [
        ({"command": "cd build\nrm -r x"}, r"\brm\b"),
        ({"steps": [{"run": "ls;\trm x"}]}, r"\brm\b"),
        ({"command": 'rm "a b"'}, 'rm "a'),
        ({"command": "rm x"}, "^rm"),
        ({"command": "cd x\nrm x"}, r'(?s)"command": ".*\brm\b'),
        ('{"command": "cd x\\nrm -r', r"\brm\b"),
    ],
)
def test_matches_sees_the_text_of_arguments(bench, args, pattern):
    ban = {"type": "tool_calls", "must_not_call": [{"tool": "shell", "matches": pattern}]}
    assert bench.grade(ban, chat(("shell", args, "")))["outcome"] == "failed"


@pytest.mark.parametrize(
    ("keys", "calls", "reason"),
    [
        ({"exactly": [WANTED, "look"]}, [LOOK, REFUND], "every rule holds"),
        ({"exactly": [WANTED], "among": "refund"}, [LOOK, REFUND], "every rule holds"),
        ({"exactly": [WANTED]}, [(*REFUND[:2], "Error: busy"), REFUND], "every rule holds"),
        ({"exactly": ["refund", WANTED]}, [REFUND, ("refund", {}, "ok")], "every rule holds"),
        ({"exactly": []}, [], "every rule holds"),
        ({"exactly": []}, [LOOK], "extra: look {}"),
        ({"exactly": ["look"]}, [LOOK, LOOK], "extra: look {}"),
        ({"exactly": ["look", "look"]}, [LOOK], "missing: look"),
        ({"exactly": ["look"]}, [("look", {}, "Error: down")], "did not succeed (error)"),
        ({"exactly": []}, [("look", {}, None)], "has no result and may have run"),
        (
            {"exactly": [WANTED]},
            [("refund", {"order": 7, "cents": 5}, "done")],
            "different: refund has cents 5, and not 50",
        ),
    ],
)
def test_exactly(bench, keys, calls, reason):
    assert bench.grade({"type": "tool_calls", **keys}, chat(*calls))["reason"].endswith(reason)


def test_exactly_may_come_from_the_case(bench):
    grader = {"type": "tool_calls", "exactly": "expected.writes"}
    assert bench.grade(grader, chat(REFUND), expected={"writes": [WANTED]})["outcome"] == "passed"


@pytest.mark.parametrize(
    ("keys", "expected", "problem"),
    [
        ({"exactly": "writes"}, None, 'did you mean "expected.writes"'),
        ({"exactly": "expected.writes"}, {"other": []}, "has no expected.writes"),
        ({"exactly": "expected"}, '[{"tool": "a"}]', "NAME:json"),
        ({"exactly": [{"tool": "a", "arguments": {}}]}, None, 'unknown key "arguments"'),
        ({"exactly": ["refund"], "among": ["refnud"]}, None, 'is not in "among"'),
        ({"must_call": "refund", "among": ["refund"]}, None, '"among" limits'),
    ],
)
def test_a_mistake_in_exactly_is_found_at_collection(bench, keys, expected, problem):
    dataset = [{"output": "Done.", "expected": expected}]
    graders = [{"type": "tool_calls", **keys}]
    bench.suite(target={"kind": "recorded"}, dataset=dataset, graders=graders)
    assert problem in bench.mistake()


def graded(bench, grader, **fields):
    """The grade of an app that returns an Output with these fields."""
    output = f"Output(final_reply='Done.', **{fields!r})"
    bench.write("app.py", f"from pytest_stageflow import Output\ndef run(): return {output}")
    bench.suite(target={"kind": "python", "call": "app.py:run"}, graders=[grader])
    return bench.run().grade


@pytest.mark.parametrize("negate", [False, True])
def test_effects_that_were_not_seen_are_an_error(bench, negate):
    grader = {"type": "tool_calls", "path": "effects", "exactly": [], "negate": negate}
    assert graded(bench, grader)["outcome"] == "error"


@pytest.mark.parametrize("ban", ["POST /orders/7/refund", "POST /orders/*/refund", "POST */refund"])
def test_a_request_is_banned_by_its_name(bench, ban):
    grader = {"type": "tool_calls", "path": "effects", "must_not_call": ban}
    assert graded(bench, grader, effects=[{"name": "POST /orders/7/refund"}])["outcome"] == "failed"


def test_a_call_that_the_model_asked_for_is_no_effect(bench):
    grader = {"type": "tool_calls", "path": "effects", "exactly": ["refund"]}
    grade = graded(bench, grader, effects=[], tool_calls=[{"name": "refund"}])
    assert grade["reason"] == "missing: refund"


def test_an_apps_own_report_of_an_error_is_not_ok(bench):
    calls = [{"name": "refund", "result_summary": "Error: down"}]
    grade = graded(bench, {"type": "tool_calls", "exactly": ["refund"]}, tool_calls=calls)
    assert "did not succeed" in grade["reason"]


def test_a_skill_that_is_not_there_was_not_called(bench):
    calls = [{"name": "Skill", "status": "not_run", "policy_outcome": "not_offered"}]
    grade = graded(bench, {"type": "tool_calls", "must_call": "Skill"}, tool_calls=calls)
    assert grade["outcome"] == "failed"


@pytest.mark.parametrize(
    "result", ["A-17 " * 2000 + "B-52", json.dumps({"orders": "A-17\nB-52"}), json.dumps(["Zoë"])]
)
def test_a_leak_is_found_anywhere_in_a_result(bench, result):
    grader = {"type": "consumer_scope", "principals": {"ann": ["A-17"], "zoe": ["B-52", "Zoë"]}}
    grade = bench.grade(grader, chat(("look", {}, result)), metadata={"principal": "ann"})
    assert grade["outcome"] == "failed"


def test_no_leak_is_ruled_out_in_calls_that_were_not_read(bench):
    grader = {"type": "consumer_scope", "principals": {"ann": ["A-17"], "zoe": ["B-52"]}}
    grade = bench.grade(grader, "<tool_call>look</tool_call>", metadata={"principal": "ann"})
    assert grade["outcome"] == "error"


def test_a_count_of_matches_sees_the_texts_in_data(bench):
    grader = {"type": "regex", "path": "payload", "pattern": r"\brm\b", "count": 0}
    assert bench.grade(grader, {"script": "cd x\nrm y"})["outcome"] == "failed"


def test_a_missing_key_is_not_taken_for_the_dicts_method(bench):
    grader = {"type": "python", "expr": "bool(output.payload.items)"}
    assert bench.grade(grader, {"total": 0})["outcome"] == "failed"


@pytest.mark.parametrize(
    ("keys", "fix"),
    [
        ({"must_not_call": "refnud"}, 'did you mean "refund"'),
        ({"exactly": [], "among": "mail"}, "name it under capture.tools"),
        ({"must_not_call": "POST /refunds"}, 'write "refund"'),
    ],
)
def test_a_name_that_no_effect_can_have_is_refused(bench, keys, fix):
    bench.write("app.py", "def run(): return 'Done.'")
    capture = {"tools": {"refund": {"request": "POST */refunds"}}}
    target = {"kind": "python", "call": "app.py:run", "capture": capture}
    bench.suite(target=target, graders=[{"type": "tool_calls", "path": "effects", **keys}])
    assert fix in bench.mistake()
