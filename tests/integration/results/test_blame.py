"""`--eval-blame`: each kind of edit is undone and named, and nothing is guessed."""

import json
import sys
from functools import partial

import pytest
from harness import OPENAI, REPOSITORY, cases, desk, fails
from loopback import Say

BLAME = "--eval-blame"
RULES = [f"Rule {number}." for number in range(1, 8)]
PROMPT = {"kind": "prompt", "model": OPENAI, "prompt": "{{ input }}"}


def write_rules(project, **edits):
    lines = [edits.get(f"line{number}", line) for number, line in enumerate(RULES, 1)]
    project.write("desk.md", "\n".join(lines) + "\n")


def harmed_by(server, *words):
    """The first case fails on any request that has all of these words."""

    def answer(call):
        is_harmed = call.last == "question 0" and all(w in json.dumps(call.body) for w in words)
        return "no idea" if is_harmed else call.last

    server.answer = answer


def blamed(run):
    blame = run.suite["drift"]["blame"]
    assert blame["cause"] == "edit", run.text
    return [edit["key"] or f"{edit['file']}:{edit['line']}" for edit in blame["edits"]]


def why_unknown(run):
    blame = run.suite["drift"]["blame"]
    assert (run.status, blame["cause"], blame["edits"]) == (1, "unknown", [])
    return blame["findings"][0]["reason"]


def users_files(project):
    files = (path for path in project.path.rglob("*") if path.is_file())
    own = (path for path in files if path.suffix in (".md", ".sh", ".yaml", ".jsonl"))
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in own}


@pytest.fixture
def edited(project, server):
    desk(project, count=2)
    write_rules(project)
    project.run("--eval-save-baseline")
    write_rules(project, line1="Be kind.", line3="Never quote.", line5="Be brief.")
    harmed_by(server, "Never")
    return project


def test_the_edit_is_named_on_fresh_runs_that_are_not_stored(edited):
    before = users_files(edited)
    run = edited.run(BLAME, "--eval-markdown=summary.txt", "--eval-html=report.html")
    assert users_files(edited) == before
    shown = "cause: desk.md:3, 1 of 3 edits. With it 0/8, without it 8/8. - Rule 3. + Never quote."
    assert shown in run.words
    assert shown in " ".join((edited.path / "summary.txt").read_text().split())
    extras = [each for each in run.results["extra_trials"] if each["purpose"] == "blame"]
    assert {(each["case"], each["calls"]["replayed"]) for each in extras} == {("c0", 0)}
    assert extras[0]["undone_edits"] == [0, 1, 2]
    assert len(list((edited.path / ".stageflow/cache").rglob("*.json"))) == 6 + 6 + 9


@pytest.mark.slow
def test_two_edits_that_harm_only_together_under_xdist(edited, server):
    harmed_by(server, "kind", "brief")
    run = edited.run(BLAME, "-n", "2")
    assert blamed(run) == ["desk.md:1", "desk.md:5"]
    assert "2 of 3 edits, which do harm only together" in run.words


def test_the_cache_does_not_vouch_for_the_old_setup(edited, server):
    fails(server, 0)
    run = edited.run(BLAME)
    assert (run.suite["drift"]["blame"]["cause"], run.suite["drift"]["blame"]["edits"]) == (
        "elsewhere",
        [],
    )


def test_what_cannot_be_shown_is_unknown(edited, server):
    edited.run()
    server.calls.clear()
    assert "--eval-cache=only" in why_unknown(edited.run(BLAME, "--eval-cache=only"))
    assert server.calls == []
    capped = edited.run(BLAME, "--eval-max-cost=0.00002", "--eval-concurrency=1")
    assert "--eval-max-cost" in why_unknown(capped)
    assert len(server.calls) < 5
    fails(server)  # the misses are now in the cache alone
    assert "mostly pass" in why_unknown(edited.run(BLAME))
    (edited.path / "demo.baseline-snapshot.json").unlink()
    assert "there is no demo.baseline-snapshot.json" in why_unknown(edited.run(BLAME))


def test_a_case_that_was_accepted_alone_is_not_blamed_on_the_provider(edited, server):
    server.answer = lambda call: call.last if "Be kind" in str(call.body) else "no idea"
    edited.run()
    edited.command("accept", "demo.eval.yaml", "c0")
    write_rules(edited, line1="Be curt.")
    assert "saved on a later set-up" in why_unknown(edited.run(BLAME, "-k", "c0"))


def test_nothing_runs_without_a_regression(edited, server):
    fails(server)
    run = edited.run(BLAME)
    assert (run.status, run.suite["drift"]["blame"], run.results["extra_trials"]) == (0, None, [])


def agent(description, **keys):
    tools = [{"name": "look", "description": description}]
    return {"kind": "agent", "model": OPENAI, "tools": tools, **keys}


@pytest.mark.parametrize(
    ("old", "new", "flags", "harm", "expected"),
    [
        (
            PROMPT,
            PROMPT | {"system": "Hi.", "params": {"seed": 1, "temperature": 1.5}},
            [],
            "1.5",
            ["target.params.temperature"],
        ),
        (PROMPT, PROMPT | {"system": "Hi."}, ["--eval-model=openai/gpt-4.1"], "gpt-4.1", ["model"]),
        (
            agent("Looks."),
            agent("Never looks.", instructions="Hi."),
            [],
            "Never",
            ["target.tools.look.description"],
        ),
        (
            PROMPT | {"system": "a\nb\nc\nd\ne"},
            PROMPT | {"system": "{% if input %}\nb\nNever{% endif %}\nd\nE"},
            [],
            "Never",
            ["target.system", "target.system"],
        ),
    ],
    ids=["parameter", "model", "tool", "parts of a template"],
)
def test_edits_to_the_suite(project, server, old, new, flags, harm, expected):
    write = partial(project.suite, dataset=cases(2), defaults={"repeats": 3})
    write(target=old)
    project.run("--eval-save-baseline")
    write(target=new)
    harmed_by(server, harm)
    assert blamed(project.run(BLAME, *flags)) == expected


def test_a_light_grader_that_broke(project, server):
    graders = [{"type": "contains", "value": "question", "weight": 9}]
    desk(project, count=2, graders=[*graders, {"type": "contains", "value": "source"}])
    server.answer = lambda call: call.last + ("" if "Never" in str(call.body) else ", a source")
    write_rules(project)
    project.run("--eval-save-baseline")
    write_rules(project, line1="Be kind.", line3="Never quote.")
    assert blamed(project.run(BLAME)) == ["desk.md:3"]


def skill(project, name, description):
    project.write(f"kit/skills/{name}/SKILL.md", f"---\ndescription: {description}\n---\nDo it.\n")


def test_a_skill_that_was_edited_added_or_deleted(project, server):
    skill(project, "one", "Answers.")
    skill(project, "two", "Helps.")
    project.suite(target=agent("Looks.", skills="kit/skills"), defaults={"repeats": 3})
    project.run("--eval-save-baseline")
    skill(project, "one", "Never answers.")
    skill(project, "new", "Steals.")
    (project.path / "kit/skills/two/SKILL.md").unlink()
    (project.path / "kit/skills/two").rmdir()
    live = (BLAME, "--eval-cache=off")
    harmed_by(server, "Never")
    assert blamed(project.run(*live)) == ["kit/skills/one/SKILL.md:2"]
    harmed_by(server, "Steals")
    assert blamed(project.run(*live)) == ["kit/skills/new/SKILL.md:1"]
    server.answer = lambda call: call.last if "Helps" in str(call.body) else "no idea"
    assert blamed(project.run(*live)) == ["kit/skills/two/SKILL.md:1"]


def test_a_hooks_script(project, server):
    hook = {"type": "command", "command": 'sh "${CLAUDE_PLUGIN_ROOT}/hooks/guard.sh"'}
    project.write(
        "kit/hooks/hooks.json", json.dumps({"hooks": {"PreToolUse": [{"hooks": [hook]}]}})
    )
    project.write("kit/hooks/guard.sh", "# Guards.\necho question >&2\nexit 2\n")
    server.answer = lambda call: call.last if call.after_tool else Say(calls=[("look", {})])
    project.suite(target=agent("Looks.", plugin="kit"), defaults={"repeats": 3})
    project.run("--eval-save-baseline")
    project.write("kit/hooks/guard.sh", "# Guards more.\necho question >&2\nexit 0\n")
    before = users_files(project)
    assert blamed(project.run(BLAME)) == ["kit/hooks/guard.sh:3"]
    assert users_files(project) == before


def test_a_plugin_that_a_command_is_given(project):
    fake = [sys.executable, str(REPOSITORY / "tests/support/claude/fake_claude.py")]
    project.write("kit/commands/ship.md", "Ship.\n\nAsk a question.\n")
    project.suite(
        target={"kind": "command", "run": fake, "format": "claude", "plugin": "kit"},
        dataset=[{"id": "c", "input": "{}"}],  # the program replies with the files it was given
        graders=[{"type": "contains", "value": "Ask a question"}],
        defaults={"repeats": 3, "max_cost_usd": 100, "extra_repeats": False},
    )
    project.run("--eval-save-baseline")
    project.write("kit/commands/ship.md", "Ship now.\n\nDo not ask.\n")
    assert blamed(project.run(BLAME)) == ["kit/commands/ship.md:3"]


def test_an_agent_file_in_another_folder_with_a_secret(project, server):
    text = "model: {}\nmax_steps: 5\ninstructions: |\n  Use shop_token: made-up-1234 {}\n"
    project.write("agents/desk.agent.yaml", text.format(OPENAI, "always"))
    target = {"kind": "agent", "agent": "desk"}
    project.suite("evals/demo", target=target, dataset=cases(2), defaults={"repeats": 3})
    project.run("--eval-save-baseline")
    project.write("agents/desk.agent.yaml", text.format("openai/gpt-4.1", "never"))
    harmed_by(server, "gpt-4.1")
    run = project.run(BLAME)
    assert blamed(run) == ["../agents/desk.agent.yaml:1"]
    assert "1 of 2 edits" in run.words
    assert all("made-up-1234" in call.messages[0]["content"] for call in server.calls)


def test_a_prompt_that_moved_to_another_file(edited):
    (edited.path / "desk.md").rename(edited.path / "new.md")
    target = PROMPT | {"system": {"file": "new.md"}}
    edited.suite(target=target, dataset=cases(2), defaults={"repeats": 3})
    assert blamed(edited.run(BLAME)) == ["target.system.file"]


def test_a_grader_or_a_case_that_changed_is_named_and_no_edit_is_blamed(edited, server):
    fails(server)
    write = partial(edited.suite, target=PROMPT | {"system": {"file": "desk.md"}})
    grader = {"type": "contains", "value": "question 1"}
    dataset = [{"id": "c0", "input": "another matter"}, cases(2)[1]]
    for keys, name in (
        ({"graders": [grader]}, "grader contains"),
        ({"dataset": dataset}, "case c0"),
    ):
        write(**{"dataset": cases(2), **keys}, defaults={"repeats": 3})
        run = edited.run(BLAME)
        assert run.suite["drift"]["blame"]["cause"] == "elsewhere"
        assert f"look to what changed and cannot be undone: {name}." in run.words
    fails(server, 0)
    write(dataset=cases(2), defaults={"repeats": 3, "pass_threshold": 0.9})
    assert "undone: defaults.pass_threshold." in edited.run(BLAME, "--eval-cache=off").words
