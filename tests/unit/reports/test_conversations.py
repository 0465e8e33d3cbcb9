"""A trial's conversation and model calls, as the reports show them."""

from pytest_stageflow.calls.messages.transcripts import read_answer
from pytest_stageflow.calls.types import Reply
from pytest_stageflow.graders.judges.asking import transcript
from pytest_stageflow.reports.html.conversations import step_views
from pytest_stageflow.reports.wording.rules import routing_text
from pytest_stageflow.reports.wording.tallies import handoffs_text
from pytest_stageflow.results.handoffs import Handoffs
from pytest_stageflow.targets.prompt import from_reply


def said(role, text, tool=None):
    calls = [{"id": tool, "function": {"name": tool, "arguments": "{}"}}] if tool else []
    return {"role": role, "content": text, "tool_calls": calls}


def order(output):
    return [step.get("tool") or step["text"] for step in step_views(None, output.data())]


def test_speech_between_two_calls_is_shown_there_and_judges_are_sent_what_they_were():
    chat = [said("assistant", None, "find"), said("assistant", "Found", "fix")]
    output = read_answer([said("user", "Go"), *chat, said("assistant", "Done")])
    assert order(output) == ["Go", "find", "Found", "fix", "Done"]
    as_stored_before = output.model_copy(update={"call_positions": None})
    assert order(as_stored_before) == ["Go", "Found", "find", "fix", "Done"]
    assert transcript(output) == transcript(as_stored_before)


def test_examples_in_the_prompt_are_not_the_models_replies():
    chat = [said("user", "1+1"), said("assistant", "2"), said("user", "2+2")]
    steps = step_views(None, from_reply(chat, Reply(text="4")).data())
    assert [step["text"] for step in steps if step.get("isGiven")] == ["1+1", "2"]
    assert [step["text"] for step in steps if step.get("isAnswer")] == ["4"]


def test_examples_in_an_apps_messages_are_those_before_the_question():
    chat = [said("user", "Sum: 1+1"), said("assistant", "2"), said("user", "Sum: 2+2")]
    chat += [said("assistant", "5"), said("user", "Check 2+2"), said("assistant", "4")]

    def given(case_input):
        steps = step_views(case_input, read_answer(chat).data())
        return [step["text"] for step in steps if step.get("isGiven")]

    assert given("2+2") == given({"sum": "2+2", "base": 10}) == ["Sum: 1+1", "2"]
    assert given("1+1") == given("3+3") == given({"opening": "Hi", "goal": "2+2"}) == []


def test_replies_that_say_neither_do_not_read_as_a_clean_record_of_handoffs():
    seen = Handoffs(expected=5, runs=5, handed_off=1, stayed=0, wrong=0, missed=0, confidence=None)
    assert handoffs_text(seen) == (
        "missed 0 of 5 due hand-offs; no trial should stay with the agent; "
        "4 said neither, and failed"
    )
    assert routing_text(seen).endswith("it went to a person in 1, and said neither in 4.")
