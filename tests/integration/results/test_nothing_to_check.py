"""Checks that pass since they had nothing, or only a part of an answer, to check."""

import pytest

BOOKED = [
    {
        "role": "assistant",
        "tool_calls": [{"id": "1", "function": {"name": "book", "arguments": '{"seats": 2}'}}],
    }
]
ARGS = {"type": "tool_calls", "args": [{"tool": "book", "path": "seats", "op": "lte", "value": 2}]}
MENTIONS = {"type": "reference", "mode": "each_mentioned"}
BAN = {"type": "contains", "value": "refund", "negate": True}
CUT = {"choices": [{"finish_reason": "length", "message": {"role": "assistant", "content": "We"}}]}


def recorded(project, graders, *rows):
    dataset = [{"id": f"c{number}", "output": "Fine.", **row} for number, row in enumerate(rows)]
    project.suite(target={"kind": "recorded"}, dataset=dataset, graders=graders)
    return project


@pytest.mark.parametrize("grader", [ARGS, MENTIONS, {"type": "group", "graders": [MENTIONS]}])
def test_a_check_with_nothing_to_check_fails_the_run(project, grader):
    run = recorded(project, [grader], {"expected": []}).run()
    assert "a check had nothing to check" in run.words
    assert run.status == 1


def test_one_case_that_meets_the_check_is_enough(project):
    run = recorded(project, [ARGS], {}, {"output": BOOKED}).run("--eval-strict")
    assert run.status == 0


def test_a_part_of_the_suite_stays_amber(project):
    run = recorded(project, [MENTIONS], {"expected": []}, {"expected": ["fine"]}).run("-k", "c0")
    assert "a check had nothing to check" in run.words
    assert run.status == 0


def test_a_grader_that_skipped_most_cases_is_named(project):
    run = recorded(project, [BAN, {"type": "label"}], {}, {}, {"expected": "Fine."}).run()
    assert "label skipped 2 of" in run.words
    assert run.status == 0


@pytest.mark.parametrize(("more", "status"), [([], 1), ([{"type": "contains", "value": "We"}], 0)])
def test_bans_alone_do_not_pass_half_an_answer(project, more, status):
    assert recorded(project, [BAN, *more], {"output": CUT}).run().status == status


def test_nor_an_answer_that_the_server_gave_up_on(project):
    broken = {"choices": [CUT["choices"][0] | {"finish_reason": "error"}]}
    run = recorded(project, [BAN], {"output": broken}).run()
    assert "the reply broke off" in run.words
    assert run.status == 1


def test_nor_where_reply_path_leaves_the_reason_out(project):
    project.write("app.py", f"def run(): return {CUT!r}")
    target = {"kind": "python", "call": "app.py:run", "reply_path": "choices[0].message.content"}
    project.suite(target=target, graders=[BAN])
    assert "the graders only ban" in project.run().words


def test_a_script_that_is_cut_fails_the_run(project):
    project.write("app.py", "def run(messages): return 'question'")
    target, dataset = {"kind": "python", "call": "app.py:run"}, [{"script": ["a", "b", "c"]}]
    project.suite(target=target, dataset=dataset, conversation={"max_turns": 2})
    run = project.run()
    assert "only 2 of the script's 3 messages" in run.words
    assert run.status == 1


@pytest.mark.parametrize(
    ("banned", "status"), [("cancel_ordre", 1), ("cancel_order", 0), ("pay", 0)]
)
def test_a_misspelt_ban_of_a_case_is_a_gap(project, banned, status):
    project.write("script.yaml", [{"say": "No."}])
    target = {"kind": "agent", "model": "scripted/script.yaml", "tools": [{"name": "cancel_order"}]}
    dataset = [{"input": "Hi", "expected": {"forbidden_tools": [banned]}}]
    project.suite(target=target, dataset=dataset, graders=[{"type": "tool_calls"}])
    assert project.run().status == status


def test_a_ban_does_not_pass_on_the_start_of_a_file(project):
    write = ("Write", {"file_path": "a.txt", "content": "x" * 100_000 + "refund"})
    project.play(write, graders=[BAN | {"path": "files"}])
    assert "only a part of the changed files" in project.run().words


def test_a_model_flag_does_not_pass_over_a_target_of_your_own(project):
    conftest = """
        from pytest_stageflow import Target
        class Own(Target):
            def run(self, case, context): return "question"
        def pytest_stageflow_targets(): return {"own": Own}
    """
    project.write("conftest.py", conftest)
    project.suite(target={"kind": "own"})
    assert project.run("--eval-model=openai/gpt-4o").status == 1


def test_a_misspelt_key_of_an_agent_file_is_refused(project):
    project.write("desk.agent.yaml", {"instructions": "Help.", "aprovals": {"ask_first": ["pay"]}})
    project.suite(target={"kind": "agent", "agent": "desk", "model": "openai/gpt-4o"})
    assert 'did you mean "approvals"' in project.run().words


@pytest.mark.parametrize(("calls", "status"), [("tool_calls=[]", 0), ("", 1)])
def test_a_ban_passes_on_an_app_that_lists_its_calls_and_has_none(project, calls, status):
    answer = f"def answer(input): return Output(final_reply='Hi', {calls})"
    project.write("app.py", f"from pytest_stageflow import Output\n{answer}")
    ban = {"type": "tool_calls", "must_not_call": ["refund"]}
    project.suite(target={"kind": "python", "call": "app.py:answer"}, graders=[ban])
    assert project.run().status == status
