"""Rules traced to their cases, the graders `rule` and `handoff`, and mutation."""

import json

import pytest
from harness import OPENAI
from loopback import Fail, Say

PROMPT = "You are a desk.\n\n- Ask for the order\n  number.\n- Be polite.\n- Never swear.\n"
RULES = [
    {"id": "ask", "text": "Ask for the order number.", "author": "human"},
    {"id": "polite", "text": "Be polite."},
    {"id": "swear", "kind": "must_not", "text": "Never swear."},
]
SAYS_OK = [{"type": "contains", "value": "ok"}]


POLITE = [{"id": "ask", "text": "Be polite."}]


def prompt(system):
    return {"kind": "prompt", "model": OPENAI, "system": system, "prompt": "{{ input }}"}


def case(name, *rules, **more):
    return {"id": name, "input": name, "rules": list(rules), **more}


def suite(project, dataset, graders=SAYS_OK, *, target=None, repeats=2, **keys):
    project.write("desk.md", PROMPT)
    target = target or {"kind": "agent", "model": OPENAI, "instructions": {"file": "desk.md"}}
    keys = {"rules": RULES, "defaults": {"repeats": repeats, "min_pass_rate": 0}, **keys}
    project.suite(target=target, dataset=dataset, graders=graders, **keys)


def rules_of(run):
    return {rule["id"]: rule for rule in run.results["suites"][0]["rules"]}


def row(rule):
    return tuple(rule[key] for key in ("verdict", "kept", "cases", "evidence", "mutation"))


def test_a_rule_is_kept_only_if_every_repeat_of_every_case_keeps_it(project, server):
    suite(project, [case("a", "ask", "polite"), case("b", "polite")])
    replies = iter(["ok", "no"])
    server.answer = lambda call: next(replies) if call.last == "b" else "ok"
    run = project.run("-v")
    rules = rules_of(run)
    assert row(rules["ask"]) == ("kept", 1, 1, "light", None)
    assert row(rules["polite"]) == ("broken", 1, 2, "light", None)
    assert row(rules["swear"]) == ("untested", 0, 0, "none", None)
    assert (rules["polite"]["runs_kept"], rules["ask"]["source"]) == (3, "desk.md:3")
    assert "polite broken 1/2 cases 3/4 runs light" in run.words
    assert "untested: swear" in run.words
    assert "untested in this run: ask" in project.run("demo.eval.yaml::b[r1]", "-v").words


def test_errors_make_a_rule_unknown_and_ten_cases_are_good_evidence(project, server):
    suite(project, [case("bad", "ask"), *(case(f"c{n}", "polite") for n in range(10))], repeats=1)
    server.answer = lambda call: Fail(400) if call.last == "bad" else "ok"
    rules = rules_of(project.run())
    assert (row(rules["ask"]), rules["polite"]["evidence"]) == (
        ("unknown", 0, 1, "none", None),
        "good",
    )


def judging(server, **words):
    """The judge gives the word that is listed for a word of the rule."""

    def answer(call):
        rule = call.messages[0]["content"].partition("Rule:")[2]
        said = next((word for key, word in words.items() if key in rule), None)
        return {"reason": "Because.", "verdict": said} if call.is_judge else "ok"

    server.answer = answer


def test_the_judge_decides_each_rule_apart(project, server):
    dataset = [case("a", "ask", "polite", "swear", expected={"outcome": "It asks."}), case("free")]
    suite(project, dataset, [{"type": "rule", "must_pass": True}, *SAYS_OK], repeats=1)
    judging(server, order="kept", polite="Broken", swear="did not arise")
    run = project.run()
    assert [rule["verdict"] for rule in rules_of(run).values()] == [
        "kept",
        "broken",
        "not_triggered",
    ]
    assert (run.outcomes, rules_of(run)["swear"]["evidence"]) == (
        {"failed": 1, "passed": 1},
        "none",
    )
    assert "polite broken: Because." in run.words
    assert sum("It asks." in call.last for call in server.calls) == 3


@pytest.mark.parametrize(
    ("word", "tags", "outcome", "verdict"),
    [
        ("did_not_arise", [], "error", "not_triggered"),
        ("did_not_arise", ["near-miss"], "passed", "not_triggered"),
        ("broken", ["near-miss"], "failed", "broken"),
        ("perhaps", [], "error", "unknown"),
    ],
)
def test_what_is_no_evidence(project, server, word, tags, outcome, verdict):
    suite(project, [case("a", "ask", tags=tags)], [{"type": "rule"}], repeats=1)
    judging(server, order=word)
    run = project.run()
    assert (run.trial["outcome"], rules_of(run)["ask"]["verdict"]) == (outcome, verdict)


def test_wrong_and_missed_handoffs_are_counted_apart(project, server):
    expectations = {"right": True, "missed": "yes", "wrong": False, "stays": "no"}
    dataset = [case(name, "ask", expected={"handoff": e}) for name, e in expectations.items()]
    target = {
        "kind": "agent",
        "model": OPENAI,
        "instructions": PROMPT,
        "tools": [{"name": "escalate"}],
    }
    grader = {"type": "handoff", "tool": "escalate", "confidence": "payload.confidence"}
    suite(project, dataset, [grader], target=target)
    confidences = iter([0.92, "99%"])

    def answer(call):
        if call.last in ("right", "wrong"):
            return Say(calls=[("escalate", {})])
        return {"confidence": next(confidences) if call.last == "stays" else None}

    server.answer = answer
    run = project.run("-v")
    assert "missed 2 of 4 due hand-offs; handed off 2 of 4 that should stay" in run.words
    seen = {test["case"]: test["handoffs"] for test in rules_of(run)["ask"]["tests"]}
    assert (seen["stays"]["confidence"], seen["missed"]["confidence"]) == ([0.92, 0.99], None)
    page = project.command("rules", "show", "demo.eval.yaml", "ask")
    assert "Rule ask Must do written by a person" in page.words
    assert "Kept in 2 of 4 cases (4/8 runs) Lightly tested" in page.words
    assert "Of 2 runs, it stayed with the agent in 2. Its confidence: 92% to 99%." in page.words
    assert page.words.count("Its confidence") == 1
    assert "untested: polite, swear" in project.command("rules", "show", "demo").words
    assert 'did you mean "ask"?' in project.command("rules", "show", "demo", "asks").words


@pytest.mark.parametrize(
    ("reply", "outcome"),
    [({"human": False}, "passed"), ({"human": True}, "failed"), ({}, "failed"), ("Hm.", "failed")],
)
def test_a_reply_that_does_not_say_has_not_stayed(project, reply, outcome):
    grader = {"type": "handoff", "path": "payload.human"}
    assert (
        project.grade(grader, json.dumps(reply), expected={"handoff": False})["outcome"] == outcome
    )


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        ({"rules": [{"id": "ask", "text": "Be very polite."}]}, 'the prompt now says "Be polite."'),
        ({"rules": [{"id": "ask", "text": "ever swear"}]}, "is not in the prompt"),
        ({"rules": [{"id": "asks", "text": "Be polite."}]}, 'unknown rule "ask" fix: did you mean'),
        ({"target": {"kind": "agent", "model": OPENAI}}, "is not in the prompt"),
        ({"target": prompt("{# Be polite. #}"), "rules": POLITE}, "is not in the prompt"),
        (
            {"target": prompt("Up to $500."), "rules": [{"id": "ask", "text": "Up to $50"}]},
            "not in",
        ),
        ({"graders": [{"type": "handoff", "tool": "escalat"}]}, "no such tool is offered"),
        ({"rules": None}, 'names an unknown rule "ask"'),
        ({"rules": [RULES[0]] * 2}, 'two rules have the id "ask"'),
        ({"rules": [RULES[0] | {"kind": "mustnot"}]}, 'did you mean "must_not"?'),
        ({"rules": "absent.yaml"}, "there is no file absent.yaml"),
        ({"graders": [{"type": "handoff"}]}, "cannot tell a hand-off"),
        ({"graders": [{"type": "rule", "negate": True}]}, "cannot be negated"),
    ],
)
def test_mistakes_are_collection_errors(project, server, keys, problem):
    suite(project, [case("a", "ask")], **keys)
    run = project.run()
    assert (run.status, server.calls) == (2, [])
    assert problem in run.words


def test_coverage_is_a_gate(project, server):
    server.says("ok")
    suite(project, [case("a", "ask", "polite")])
    assert project.run("--eval-min-rule-coverage=0.6").status == 0
    run = project.run("--eval-min-rule-coverage=70%")
    assert (run.status, "gate[rule_coverage]" in run.words) == (1, True)
    suite(project, [case("a")], rules=None)
    run = project.run("--eval-min-rule-coverage=0.1")
    assert (run.status, "no suite that ran has rules" in run.words) == (1, True)


def obedient(call):
    """Asks only if it is told to, and is polite anyway."""
    return "no" if call.last == "a" and "order" not in json.dumps(call.messages) else "ok"


@pytest.mark.parametrize("workers", ["0", "2"])
@pytest.mark.usefixtures("direct_client")
def test_mutation_catches_a_rule_that_matters_and_not_one_that_does_not(project, server, workers):
    suite(project, [case("a", "ask"), case("b", "ask"), case("c", "polite")])
    server.answer = obedient
    run = project.run("--eval-mutate", "-n", workers)
    assert [rule["mutation"] for rule in rules_of(run).values()] == ["caught", "survived", None]
    assert (run.status, run.outcomes, run.suite["pass_rate"]) == (0, {"passed": 6}, 1)
    prompts = {call.messages[0]["content"] for call in server.calls if call.last == "c"}
    assert prompts == {PROMPT, PROMPT.replace("- Be polite.\n", "")}
    assert len(server.calls) == 6 + 6 + 12
    assert "mutation: 1 caught, 1 survived" in run.words
    page = project.command("rules", "show", "demo", "ask").words
    assert "Fresh runs of a: 0/6 without the rule, 6/6 with it." in page


def test_one_slip_of_a_mutant_is_not_a_catch(project, server):
    suite(project, [case("a", "ask")])
    slips = iter(["no"])
    server.answer = lambda call: "ok" if obedient(call) == "ok" else next(slips, "ok")
    assert rules_of(project.run("--eval-mutate"))["ask"]["mutation"] == "survived"


def test_a_broken_rule_and_an_erring_mutant_settle_nothing(project, server):
    suite(project, [case("a", "ask"), case("b", "polite")])
    replies = {"ok": "ok", "no": Fail(400)}
    server.answer = lambda call: "rude" if call.last == "b" else replies[obedient(call)]
    run = project.run("--eval-mutate")
    assert (run.status, {rule["mutation"] for rule in rules_of(run).values()}) == (1, {None})
    assert "1 mutant NOT CHECKED" in run.words
    assert sum(call.last == "b" for call in server.calls) == 2


def test_rules_are_found_and_deleted_in_a_template_and_in_a_skill(project, server):
    skill = project.write("desk/SKILL.md", f"---\ndescription: The desk.\n---\n{PROMPT}")
    server.answer = lambda call: (
        Say(calls=[("Skill", {"skill": "desk"})])
        if call.tool_names and not call.after_tool
        else ("ok" if "order" in json.dumps(call.messages) else "no")
    )
    for target in (
        prompt(PROMPT),
        {"kind": "agent", "model": OPENAI, "skills": "desk"},
    ):
        suite(project, [case("a", "ask")], target=target)
        assert rules_of(project.run("--eval-mutate"))["ask"]["mutation"] == "caught"
    assert PROMPT in skill.read_text()


def test_a_functions_own_prompt_is_traced_but_not_mutated(project):
    project.write("app.py", "def app(input): return 'ok'")
    suite(project, [case("a", "ask")], target={"kind": "python", "call": "app.py:app"})
    run = project.run("--eval-mutate")
    assert row(rules_of(run)["ask"]) == ("kept", 1, 1, "light", None)
    assert "cannot be mutated" in run.words


def test_the_summary_of_44_rules_fits_two_screens(project):
    rules = [{"id": f"rule-with-a-longer-name-{n}", "text": f"Rule {n}."} for n in range(44)]
    dataset = [
        case(f"c{n}-{level}", rule["id"], outputs=["ok"] * 4 + ["no" if n % 3 else "ok"])
        for n, rule in enumerate(rules)
        for level in range(4)
    ]
    suite(project, dataset, target={"kind": "recorded"}, rules=rules, repeats=5)
    run = project.run("-q")
    lines = run.text.partition("= stageflow =")[2].splitlines()
    assert (len(run.trials), len(lines) <= 60, max(map(len, lines)) <= 80) == (880, True, True)


def test_a_hand_off_in_an_earlier_turn_counts(project):
    replies = ['{"human": true, "sure": 0.2}', '{"human": false, "sure": 0.9}']
    turns = [
        ({"role": "user", "content": "Hi"}, {"role": "assistant", "content": r}) for r in replies
    ]
    grader = {"type": "handoff", "path": "payload.human", "confidence": "payload.sure"}
    grade = project.grade(grader, [*turns[0], *turns[1]], expected={"handoff": False})
    assert (grade["outcome"], grade["details"]["confidence"]) == ("failed", 0.2)


def test_deleting_a_rule_spares_another_that_starts_like_it(project, server):
    target = prompt("- Be polite\n- Be polite to managers\n")
    suite(project, [case("a", "ask")], target=target, rules=[{"id": "ask", "text": "Be polite"}])
    server.says("ok")
    project.run("--eval-mutate")
    assert server.calls[-1].messages[0]["content"] == "- Be polite to managers\n"


def test_a_rule_does_not_survive_on_part_of_its_cases(project, server):
    suite(project, [case("a", "ask"), case("b", "ask")])
    server.answer = obedient
    run = project.run("demo.eval.yaml::b", "--eval-mutate")
    assert rules_of(run)["ask"]["mutation"] is None
    assert "only 1 of the rule's 2 cases ran" in run.words


def test_mutants_are_priced_and_take_none_of_the_trials_budget(project, server):
    suite(project, [case("a", "ask"), case("b", "polite"), case("c", "swear")], repeats=1)
    assert (
        "mutants, if every rule is kept 3 trials"
        in project.run("--eval-mutate", "--eval-dry-run").words
    )
    server.says(Say("ok", tokens=1_000_000))
    run = project.run("--eval-mutate", "--eval-max-cost=1.5", "--eval-concurrency=1")
    assert (run.outcomes, len(server.calls)) == ({"passed": 3}, 3)
    assert "3 mutants NOT CHECKED: the cost cap" in run.words


def test_a_later_variant_alone_does_not_meet_the_coverage_gate(project, server):
    server.says("ok")
    suite(project, [case("a")], variants={"old": {}, "new": {}})
    assert project.run("--eval-min-rule-coverage=1", "-k", "new").status == 1
