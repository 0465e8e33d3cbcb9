"""Misses are grouped by what they share, and by nothing else."""

import pytest

from pytest_stageflow.core.grades import Grade
from pytest_stageflow.results.failure_groups import failure_groups, traits_of_drop
from pytest_stageflow.results.records import TrialResult

WORDS = "apple pear plum fig lime date".split()  # noqa: SIM905


def trial(case, text, outcome="failed", why="no price", *, details=None, output=None, **more):
    grade = Grade(id="price", outcome=outcome, reason=why, details=details)
    keys = {"suite": "s", "path": "s.yaml", "repeat": 1, "grades": [grade], **more}
    output = {"final_reply": text, **(output or {})}
    return TrialResult(case=case, outcome=outcome, output=output, **keys)


def found(trials):
    return [(group.kind, group.shared, len(group.cases)) for group in failure_groups(trials)]


def test_answers_that_differ_in_ids_and_numbers_are_alike():
    refusals = [trial(f"r{n}", f"No order A-{n}7f on 2026-01-0{n}.") for n in range(3)]
    sums = [trial(f"s{n}", f"合計は{n}.50円です") for n in range(2)]
    assert found([*sums, *refusals]) == [
        ("answer", "No order # on #.", 3),
        ("answer", "合計は#円です", 2),
    ]


def test_unlike_answers_share_their_graders_reason():
    assert found([trial(word, word) for word in WORDS]) == [("reason", "no price", 6)]


def test_how_often_a_tool_was_called_splits_no_group():
    trials = [
        trial("a", "Hi", why="pay was called once"),
        trial("b", "Ho", why="pay was called 2 times"),
    ]
    assert found(trials) == [("reason", "pay was called # times", 2)]


def test_what_shares_nothing_stays_ungrouped():
    assert found([trial(word, word, why=f"lacks {word}") for word in WORDS]) == []


def test_the_repeats_of_one_case_are_no_group():
    assert found([trial("a", "No.", repeat=n) for n in (1, 2, 3)]) == []


def test_known_misses_are_in_no_group():
    assert found([trial(word, "No.", xfail="known") for word in WORDS]) == []


def test_pairs_of_alike_answers_do_not_split_one_cause():
    pairs = [f"{one} {other}" for one in WORDS for other in WORDS] * 2
    assert found([trial(f"c{n}", text) for n, text in enumerate(pairs)]) == [
        ("reason", "no price", 72)
    ]


def test_errors_are_grouped_apart_from_misses():
    errors = [trial(f"e{n}", "No.", "error", why=f"timed out after {n} s") for n in range(2)]
    assert found([*errors, trial("a", "No.")]) == [("error", "timed out after # s", 2)]


def test_labels_that_differ_in_a_number_are_two_labels():
    labels = ["tier1", "tier1", "tier2", "tier2", "tier2"]
    trials = [trial(f"c{n}", "x", details={"predicted": each}) for n, each in enumerate(labels)]
    assert found(trials) == [("label", "tier2", 3), ("label", "tier1", 2)]


def effects(*names):
    return {"effects": [{"name": name, "writes": not name.startswith("GET")} for name in names]}


def test_the_first_write_that_no_pass_made_is_the_wrong_one():
    good = trial("good", "Done.", "passed", output=effects("POST /notes"))
    bad = [
        trial(word, word, output=effects("GET /odd", "POST /notes", f"POST /refunds/{n}", "mail"))
        for n, word in enumerate(WORDS)
    ]
    assert found([good, *bad]) == [("write", "POST /refunds/#", 6)]


def test_a_write_that_the_grader_names_is_wrong_though_passes_make_it():
    keys = {"why": "refund was called twice", "output": effects("note", "refund")}
    good = trial("good", "Done.", "passed", output=keys["output"])
    assert found([good, *(trial(word, word, **keys) for word in WORDS)]) == [("write", "refund", 6)]


def test_a_group_says_what_sets_it_apart_from_the_passes():
    looked_up = {"tool_calls": [{"name": "prices"}]}
    passes = [trial(word, "word " * 90, "passed", tags=["en"], output=looked_up) for word in WORDS]
    misses = [trial(name, "No idea.", tags=["en", "billing"]) for name in "ab"]
    (group,) = failure_groups([*passes, *misses])
    assert group.traits == [
        "about 2 words, where passes have 90",
        "all have the tag billing",
        "none calls prices, as most passes do",
    ]


@pytest.mark.parametrize(
    ("now", "expected"), [(5, ["answers fell from about 90 words to 5"]), (80, [])]
)
def test_a_drop_names_only_a_large_change_of_length(now, expected):
    assert list(traits_of_drop([("word " * 90, "word " * now)], {"a"}, [])) == expected
