"""What each mutator makes of a rule in its prompt."""

import pytest

from pytest_stageflow.suite.rules import Mutation


@pytest.mark.parametrize(
    ("rule", "inverted"),
    [
        ("Never swear.", "Always swear."),
        ("Don\u2019t give prices.", "Always give prices."),
        ("Always sign with Kettle Co.", "Never sign with Kettle Co."),
        ("The agent must not refund.", "The agent must refund."),
        ("You can never refund.", "You must refund."),
        ("You must always ask.", "You must never ask."),
        ("You should ask first.", "You must not ask first."),
        ('Never say "sorry".', 'Always say "sorry".'),
    ],
)
def test_a_rules_one_directive_is_turned_round(rule, inverted):
    assert Mutation("r", "invert", rule).new_text == inverted


@pytest.mark.parametrize(
    "rule",
    [
        "Be polite.",
        "If you cannot help, say so.",
        "Never guess, and always ask.",
        "Sei höflich.",
        "Be as short as you can.",
        "You can only refund once.",
        "No agent may swear.",
        "End the sale in May.",
        'Say "I don\'t know" rather than guess.',
        "Sign {{ input.always }}.",
    ],
)
def test_any_other_rule_is_quoted_as_what_not_to_do(rule):
    assert Mutation("r", "invert", rule).new_text == f'Do the exact opposite of this: "{rule}"'


@pytest.mark.parametrize(
    ("rule", "changed"),
    [
        ("Refund within 30 days, up to $4.50.", "Refund within 61 days, up to $9.50."),
        ("Ask one question at a time.", "Ask 3 question at a time."),
        ("Give 2-3 options.", "Give 5-7 options."),
        ("Name {{ items[0] }} in 5 words.", "Name {{ items[0] }} in 11 words."),
        ("Tell no one of GPT-4 or v2.", "Tell no one of GPT-4 or v2."),
        ("Give \u017fix.", "Give \u017fix."),
    ],
)
def test_numbers_change_but_not_names_or_templates(rule, changed):
    assert Mutation("r", "numbers", rule).new_text == changed


@pytest.mark.parametrize(
    ("prompt", "left"),
    [
        ("- A.\n- Use this:\n  - one\n    more\n\n  - two\n\n- B.\n", "- A.\n\n- B.\n"),
        ("1. Use this:\n   ```\n   x\n\ny\n   ```\n2. B.\n", "2. B.\n"),
        ("Use this:\n\n~~~json\n{}\n~~~\nB.\n```\nz\n```\n", "B.\n```\nz\n```\n"),
        ("- A.\n  - Use this:\n  - C.\n- B.", "- A.\n  - C.\n- B."),
        ("- Use this:\n  And smile.\n- B.\n", "  And smile.\n- B.\n"),
        ("- Smile. Use this:\n  - one\n", "- Smile. \n  - one\n"),
    ],
)
def test_a_deleted_rule_takes_along_what_belongs_to_it_alone(prompt, left):
    assert Mutation("r", "delete", "Use this:").applied_to(prompt) == left
