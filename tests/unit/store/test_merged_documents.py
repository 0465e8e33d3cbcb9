"""What git makes of two branches' baselines can be read, and loses neither's work."""

import json
import random
import subprocess

import pytest

from pytest_stageflow.store.baselines import read_baseline
from pytest_stageflow.store.documents import write_by_case


def record(passed):
    return {"passed": passed, "repeats": 3}


def merged(folder, base, ours, theirs):
    files = [folder / name for name in ("ours", "base", "theirs")]
    for file, cases in zip(files, (ours, base, theirs), strict=True):
        write_by_case(file, {"format": 1}, "cases", dict(sorted(cases.items())))
    subprocess.run(["git", "merge-file", "--union", *files], check=True)
    return files[0]


def passes(file):
    return {name: case.passed for name, case in read_baseline(file).cases.items()}


@pytest.mark.parametrize("seed", range(40))
def test_branches_that_add_and_save_other_cases_merge(tmp_path, seed):
    chance = random.Random(seed)
    names = chance.sample("abcdefghijkl", 10)
    base = {name: record(2) for name in names[: chance.randint(1, 6)]}
    ours = {name: record(3) for name in names[::2] if chance.random() < 0.6}
    theirs = {name: record(3) for name in names[1::2] if chance.random() < 0.6}
    file = merged(tmp_path, base, base | ours, base | theirs)
    assert passes(file) == {name: each["passed"] for name, each in (base | ours | theirs).items()}


def test_drops_of_neighbours_that_two_branches_accepted_both_stay(tmp_path):
    base = {name: record(3) for name in "abc"}
    file = merged(tmp_path, base, base | {"a": record(0)}, base | {"b": record(1)})
    assert passes(file) == {"a": 0, "b": 1, "c": 3}


def test_two_new_last_cases_leave_plain_json(tmp_path):
    base = {"a": record(3)}
    file = merged(tmp_path, base, base | {"y": record(3)}, base | {"z": record(3)})
    assert list(json.loads(file.read_text())["cases"]) == ["a", "y", "z"]


@pytest.mark.parametrize(("ours", "theirs"), [(0, 2), (2, 0)])
def test_of_a_case_that_both_saved_the_better_record_holds(tmp_path, ours, theirs):
    file = merged(tmp_path, {"a": record(3)}, {"a": record(ours)}, {"a": record(theirs)})
    assert passes(file) == {"a": 2}
