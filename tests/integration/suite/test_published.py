"""Chats as inputs, and answers inside worked solutions."""

import pytest
from loopback import OPENAI

from pytest_stageflow.core.cases import Case
from pytest_stageflow.targets.conversations import single_turn

CHAT = [{"role": "user", "content": "Hi {{ x }}"}]
LONGER = [*CHAT, {"role": "assistant", "content": "Yes?"}, {"role": "user", "content": "Well"}]


def chat_suite(inputs, **target):
    return {
        "target": {"kind": "prompt", "model": OPENAI, **target},
        "dataset": [{"id": str(number), "input": each} for number, each in enumerate(inputs)],
        "graders": [{"type": "contains", "value": "Well"}],
    }


def test_a_chat_in_any_shape_is_sent_as_messages(project, server):
    speakers = {"user": "human", "assistant": "gpt"}
    shapes = [
        LONGER,
        [{**each, "tool_calls": None} for each in LONGER],
        [{"from": speakers[each["role"]], "value": each["content"]} for each in LONGER],
        [{"role": each["role"], "parts": [{"text": each["content"]}]} for each in LONGER],
    ]
    project.write("s.eval.yaml", chat_suite(shapes, system="Be brief.", messages="{{ input }}"))
    assert project.run("--eval-cache=off", "--eval-repeats=1").outcomes == {"passed": 4}
    sent = [{"role": "system", "content": "Be brief."}, *LONGER]
    assert [call.messages for call in server.calls] == [sent] * 4


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (LONGER[:2], "ends with the assistant's answer"),
        ('[{"role": "user"}]', "NAME:json"),
        (["Hello"], "not a list of messages"),
        ([{"role": "system", "content": "x"}], "no user message"),
        ([{"role": "user", "parts": [{"inline_data": {}}]}], "would not be sent"),
    ],
)
def test_what_is_no_chat_to_answer_is_refused(bench, given, cause):
    bench.write("s.eval.yaml", chat_suite([given], messages="{{ input }}"))
    assert cause in bench.mistake()


def test_a_chat_in_a_prompt_is_warned_of(bench):
    bench.write("s.eval.yaml", chat_suite([CHAT, LONGER], prompt="{{ input }}"))
    assert sum("sent as JSON text" in str(each) for each in bench.plan().preparation.warnings) == 1


def solved(kind, expected, outputs):
    return {
        "target": {"kind": "recorded"},
        "dataset": [{"id": "a", "expected": expected, "outputs": outputs}],
        "graders": [{"type": kind, "expected_pattern": "#### (.+)"}],
    }


@pytest.mark.parametrize("kind", ["number", "label", "reference"])
def test_the_answer_is_picked_out_of_a_worked_solution(bench, kind):
    bench.write("s.eval.yaml", solved(kind, "#### 9\n9 * 2 = 18\n#### 18 \n", ["18", "9"]))
    assert [trial["outcome"] for trial in bench.run().trials] == ["passed", "failed"]


def test_a_solution_without_its_answer_is_refused_and_not_skipped(bench):
    bench.write("s.eval.yaml", solved("number", "It is 18", ["18"]))
    assert "finds nothing in expected" in bench.mistake()


@pytest.mark.parametrize(
    ("labels", "warning"),
    [
        (["order", "Order."], "count as two labels"),
        (["a", "\uff41"], "count as two labels"),
        (["a", " "], "is blank"),
        ([1.0, 2.0], "the answer 1 is not the label 1.0"),
        (["U.S.", "UK", "uk ", 1.0], None),
    ],
)
def test_labels_that_look_mistyped_are_warned_of(bench, labels, warning):
    dataset = [{"expected": label, "output": "x"} for label in labels]
    bench.suite(target={"kind": "recorded"}, dataset=dataset, graders=[{"type": "label"}])
    found = [warning in each.problem for each in bench.plan().preparation.warnings]
    assert found == ([True] if warning else [])


def test_an_empty_value_is_no_message_that_says_null():
    assert single_turn(Case(input={"question": None})) == [{"role": "user", "content": ""}]


def test_a_mistake_comes_with_the_guess_that_may_have_caused_it(bench):
    bench.write("d.csv", "Where is Lima?,Peru\nWhere is Quito?,Ecuador\n")
    bench.suite(target={"kind": "prompt", "model": OPENAI, "prompt": "{{ q }}"}, dataset="d.csv")
    assert "header: [NAME" in bench.mistake()
