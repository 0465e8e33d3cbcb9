"""Each mistake in a suite gets a short message with file, line and fix."""

import pytest

SUITE = """\
target:
  kind: prompt
  model: openai/gpt-4o-mini
  prompt: "{{ question }}"
dataset:
  - {id: a, question: Why?, expected: {label: x}}
defaults:
  repeats: 1
graders:
  - type: contains
    value: Why
"""
GRADER = "  - type: contains\n    value: Why\n"
CASE = "  - {id: a, question: Why?, expected: {label: x}}\n"

MISTAKES = {
    "top key": ("graders:", "gradres:", 9, 'did you mean "graders"'),
    "other tools key": ("defaults:", "asert:", 7, 'did you mean "graders"'),
    "nested key": ("repeats: 1", "treshold: 1", 8, 'did you mean "pass_threshold"'),
    "grader type": ("contains", "contians", 10, 'did you mean "contains"'),
    "grader key": ("value:", "vaule:", 11, 'did you mean "value"'),
    "target kind": ("kind: prompt", "kind: promt", 2, 'did you mean "prompt"'),
    "no kind": ("kind: prompt", "knd: prompt", 2, 'did you mean "kind"'),
    "param": ("  prompt:", "  params: {temprature: 0}\n  prompt:", 4, '"temperature"'),
    "wrong type": ("repeats: 1", "repeats: many", 8, "valid integer"),
    "out of range": ("repeats: 1", "pass_threshold: 80", 8, "less than or equal to 1"),
    "choice": ("value: Why", "value: Why\n    match: al", 12, 'did you mean "all"'),
    "missing key": ("    value: Why\n", "", 10, '"value" is missing'),
    "key twice": ("repeats: 1", "repeats: 1\n  repeats: 2", 9, "on lines 8 and 9"),
    "template name": ("{{ question }}", "{{ qestion }}", 4, 'did you mean "question"'),
    "template key": ("{{ question }}", "{{ input.qestion }}", 4, 'did you mean "question"'),
    "template line": ('"{{ question }}"', "|\n    one\n    {{ two }}", 6, '"two" is not defined'),
    "sees expected": ("{{ question }}", "{{ expected.label }}", 4, '"expected" is not defined'),
    "template syntax": ("{{ question }}", "{{ question", 4, "bad template"),
    "leaves sandbox": ("{{ question }}", "{{ question.__class__ }}", 4, "unsafe"),
    "bare template": ('"{{ question }}"', "{{ question }}", 4, "in quotes"),
    "bare path": (GRADER, "  - {type: label, path: items[*].name}\n", 10, 'quote the path: "items'),
    "tab": ("  repeats", "\trepeats", 8, "spaces, not tabs"),
    "tab under a value": ("    value", "\tvalue", 11, "spaces, not tabs"),
    "no model": ("  model: openai/gpt-4o-mini\n", "", 2, "--eval-model"),
    "no judge": (GRADER, "  - {type: rubric, rubric: Kind.}\n", 10, "--eval-judge"),
    "no file": ('"{{ question }}"', "{file: absent.md}", 4, "there is no file absent.md"),
    "no dataset file": ("dataset:\n" + CASE, "dataset: absent.csv\n", 5, "there is no file"),
    "no match": ("dataset:\n" + CASE, "dataset: '*.csv'\n", 5, "no file matches"),
    "no cases": ("dataset:\n" + CASE, "dataset: []\n", 5, "no cases"),
    "no graders": ("graders:\n" + GRADER, "graders: []\n", 9, "no graders"),
    "case id twice": (CASE, CASE * 2, 7, "the other is at demo.eval.yaml:6"),
    "grader id twice": (GRADER, "  - {id: g, type: regex, pattern: a}\n" * 2, 11, "two graders"),
    "misspelt expected": ("expected:", "expcted:", 6, 'did you mean "expected"'),
    "no such tag": ("value: Why", "value: Why\n    when: [x]", 10, "applies to no case"),
    "no such value": (GRADER, "  - {type: label, expected: expected.lable}\n", 10, '"label"?'),
    "must_pass lacks": (
        GRADER,
        "  - {type: goal_reached, judge: x/y, must_pass: true}\n",
        6,
        "no goal",
    ),
    "path root": (GRADER, "  - {type: regex, pattern: a, path: queue}\n", 10, '"payload.queue"'),
    "regex": (GRADER, "  - {type: regex, pattern: 'a('}\n", 10, "bad regular expression"),
    "javascript": (GRADER, "  - {type: code, code: 'return ('}\n", 10, "bad JavaScript"),
    "python": (GRADER, "  - {type: python, call: 'absent:f'}\n", 10, "cannot be imported"),
    "no schema": (GRADER, "  - {type: schema}\n", 10, "no schema"),
    "schema typo": (GRADER, "  - {type: schema, schema: {requird: [a]}}\n", 10, '"required"'),
    "no tool rule": (GRADER, "  - {type: tool_calls, must_call: []}\n", 10, "no rule"),
    "empty value": ("value: Why", "value: ''", 6, '"value" is empty'),
    "extends itself": ("defaults:", "extends: demo.eval.yaml\ndefaults:", 7, "extending itself"),
    "too many repeats": ("repeats: 1", "repeats: 1000000000", 8, "less than or equal to 1000"),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake(bench, name):
    old, new, line, hint = MISTAKES[name]
    assert old in SUITE
    bench.write("demo.eval.yaml", SUITE.replace(old, new, 1).encode())
    message = bench.mistake()
    problem, fix = message.splitlines()
    assert problem.startswith(f"demo.eval.yaml:{line}: ")
    assert fix.startswith("  fix: ")
    assert hint in message


def test_the_suite_that_the_mistakes_are_made_in_has_none(bench):
    bench.write("demo.eval.yaml", SUITE)
    assert [own.case.id for own in bench.plan().cases] == ["a"]
