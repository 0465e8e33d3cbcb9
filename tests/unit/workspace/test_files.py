"""A trial's workspace, its file tools and the graders that read it."""

import tempfile

from harness import needs_sandbox
from suite_parts import NOTES, outcomes, write


def test_each_trial_changes_a_fresh_workspace_that_is_then_removed(bench, monkeypatch, tmp_path):
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    edit = ("Edit", {"file_path": "/workspace/notes.txt", "old_string": "two", "new_string": "2"})
    bench.play(edit, edit, write("a/b.txt"), target=NOTES, defaults={"repeats": 2})
    first, second = (trial["output"] for trial in bench.run().trials)
    assert first == second
    assert [call["status"] for call in first["tool_calls"]] == ["ok", "error", "ok"]
    assert first["files"] == {"a/b.txt": "new", "notes.txt": "one\n2\n"}
    assert first["artifacts"] == ["a/b.txt", "notes.txt"]
    assert list((tmp_path / "temporary").iterdir()) == []


def test_file_tools_cannot_leave_the_workspace(bench):
    secret = bench.write("outside/secret.txt", "private")
    paths = ["../x", "/workspace/../x", "link/secret.txt", "file-link", "dangling", "/skills/x"]
    links = f"ln -s {secret.parent} link; ln -s {secret} file-link; ln -s {secret}2 dangling"
    reads = [("Read", {"file_path": path}) for path in [*paths, str(secret)]]
    search = ("Grep", {"pattern": "priv", "output_mode": "content"})
    bench.play(
        *map(write, [*paths, str(secret)]),
        *reads,
        search,
        builtin=["Read", "Write", "Grep"],
        target={"workspace": {"setup": links}},
    )
    run = bench.run()
    assert {call["status"] for call in run.output["tool_calls"][:-1]} == {"error"}
    assert "private" not in str(run.output)
    assert [path.read_text() for path in secret.parent.iterdir()] == ["private"]


def test_under_read_only_a_workspace_is_read_and_not_written(bench):
    bench.play(("Read", {"file_path": "notes.txt"}), write("a"), target=NOTES, conversation={})
    run = bench.run()
    assert (run.policy_outcomes, run.tool_results[0]) == (["ran", "stubbed"], "one\ntwo")


def test_a_copied_folder_leaves_the_answers_behind_and_a_case_adds_to_it(bench):
    own = {"script": "hi", "workspace": {"files": {"own.txt": ""}}}
    bench.write("cases.yaml", [{"input": own, "expected": "x"}])
    bench.write("app.py", "")
    target = {"workspace": {"copy": "."}}
    bench.play(("Glob", {"pattern": "*"}), builtin=["Glob"], target=target, dataset="cases.yaml")
    names = set(bench.run().tool_results[0].split())
    assert {"app.py", "own.txt"} <= names
    assert not {"cases.yaml", "demo.eval.yaml"} & names


FILE_GRADES = [
    ({"path": "new.txt"}, "passed"),
    ({"path": "*.txt", "matches": "^new$"}, "passed"),
    ({"path": "new.txt", "matches": "old"}, "failed"),
    ({"path": "none.txt", "exists": False}, "passed"),
    ({"path": "none.txt", "matches": "x", "negate": True}, "failed"),
    ({"path": "notes.txt", "unchanged": True}, "passed"),
    ({"path": "old.txt", "unchanged": True}, "failed"),
    ({"path": "notse.txt", "unchanged": True}, "error"),
]


def test_the_file_grader(bench):
    graders = [{"type": "file", **keys} for keys, _ in FILE_GRADES]
    assert outcomes(bench, graders) == [outcome for _, outcome in FILE_GRADES]


@needs_sandbox
def test_the_command_grader_runs_in_a_copy(bench):
    commands = ["rm new.txt", ["python", "-c", "open('new.txt')"], "false", "no-such-program"]
    graders = [{"type": "command", "run": command} for command in commands]
    assert outcomes(bench, graders) == ["passed", "passed", "failed", "error"]


def test_globs_and_folders(bench):
    there = ["*.{pem,key}", "app/[id]", "app/[id]/*.tsx", "**/src/**/x.py", "empty", "s*", "src/**"]
    absent = ["*.py", "src/*.py", "app/[a-c]", "empty/**", "emp", "k.pem/x"]
    files = dict.fromkeys(["k.pem", "app/[id]/page.tsx", "src/deep/x.py"], "")
    bench.play(
        *[("Glob", {"pattern": glob}) for glob in ("/workspace/**/*.py", "*.py", "src/*.py")],
        builtin=["Glob", "Write"],
        target={"workspace": {"files": files, "setup": "mkdir empty"}},
        graders=[{"type": "file", "path": path, "exists": False} for path in there + absent],
    )
    run = bench.run()
    failed = [grade["outcome"] == "failed" for grade in run.trial["grades"]]
    assert failed == [True] * len(there) + [False] * len(absent)
    assert run.tool_results == ["src/deep/x.py", "src/deep/x.py", "No files found."]


def test_a_copied_folder_leaves_env_files_behind(bench):
    for name in (".env", "api/.env.local", "prod.env", ".env.example"):
        bench.write(f"site/{name}", "MAIL=words")
    reads = [
        ("Read", {"file_path": name})
        for name in (".env", "api/.env.local", "prod.env", ".env.example")
    ]
    bench.play(*reads, builtin=["Read"], target={"workspace": {"copy": "site"}})
    assert ["MAIL" in result for result in bench.run().tool_results] == [False, False, False, True]
