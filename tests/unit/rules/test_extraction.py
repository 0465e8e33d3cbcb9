from pathlib import Path

import pytest

from pytest_stageflow.core.errors import Location
from pytest_stageflow.rules.extraction import kind_of, split
from pytest_stageflow.suite.rules import Prompt

KINDS = {
    "must_not": [
        "Guests can never change a paid booking.",
        "The agent must not quote a price.",
        "You can\u2019t waive a fee.",
        "You can not waive a fee.",
        "Paid bookings cannot be moved.",
        "The assistant should **never** guess.",
        "You may not name a guest.",
        "You shouldn't guess.",
        "You are not allowed to name a guest.",
        "Naming a guest is prohibited.",
        "If you can see a card number, the agent must not repeat it.",
        "**Secrets**: Never commit them",
        "**Never**: commit secrets",
        "No emoji.",
        "Under no circumstances may you refund cash.",
    ],
    "must": [
        "You can only refund a late order.",
        "You may refund an order only if it is late.",
        "A room can hold at most four guests.",
        "Guests can add nights. They cannot drop any.",
        "At the start of a chat, you have to ask who is there.",
        "Only managers can approve a refund.",
        "Never forget to greet the guest.",
        "If you cannot help, call escalate.",
        "Tell guests they cannot smoke.",
        "Ask how you can help.",
        "The agent must confirm, and never guess.",
        "Always say what you can't do.",
    ],
    "may": [
        "You may use emoji.",
        "The agent can offer a coupon.",
        "You do not need to greet twice.",
        "Don't hesitate to ask questions.",
        "When it is late, feel free to offer a coupon.",
    ],
}


def pieces(text):
    return split([Prompt(text, Location(Path("prompt.md"), 1))])


def rules(text):
    return [(rule.kind, rule.text) for rule in pieces(text).items]


@pytest.mark.parametrize(("text", "kind"), [(t, k) for k, texts in KINDS.items() for t in texts])
def test_an_items_own_words_give_its_kind(text, kind):
    assert kind_of(text) == kind
    assert rules(f"- {text}\n") == [(kind, text)]


@pytest.mark.parametrize(
    ("lead", "kind"),
    [
        ("You can never:", "must_not"),
        ("The agent cannot:", "must_not"),
        ("## What not to do", "must_not"),
        ("## Do Not", "must_not"),
        ("You can only:", "must"),
        ("## Dos and don'ts", "must"),
        ("You may:", "may"),
    ],
)
def test_the_line_above_gives_the_kind(lead, kind):
    assert rules(f"{lead}\n- quote a price for a room\n") == [(kind, "quote a price for a room")]


def test_facts_and_commands_are_no_rules():
    found = pieces(
        "## Tech stack\n- Python 3.12 with Flask\n- **Database**: SQLite\n\n"
        "## Commands\n- `make test` - Run the tests\n- Lint: `make lint`\n"
        "- Always run `make lint` before a commit\n\n"
        "## The shop\n- The shop opens at nine.\n- Phone: 555 0100\n- `src/` - the code\n"
        "- Greet each guest.\n- Sei immer freundlich.\n\n"
        "## Code style\n- `make fix` runs the formatter.\n- Two spaces of indent\n\n"
        "Never run:\n- `make deploy`\n"
    )
    assert [rule.text for rule in found.items] == [
        "Always run `make lint` before a commit",
        "Greet each guest.",
        "Sei immer freundlich.",
        "Two spaces of indent",
        "`make deploy`",
    ]
    assert len(found.facts) == 8


@pytest.mark.parametrize(
    ("heading", "item", "is_rule"),
    [
        ("How it works", "The scheduler picks a worker for each job.", False),
        ("Known issues", "Windows builds fail on long paths.", False),
        ("Roadmap", "Presigned upload URLs", False),
        ("The client", "Handles retries and backoff", False),
        ("The client", "**Router**: dispatches requests to handlers", False),
        ("Support", "Responses are short and friendly.", True),
        ("Support", "The agent is polite to every customer.", True),
        ("Support", "All code is formatted with black.", True),
        ("Support", "Replies: 3 sentences at most", True),
        ("Tools", "Web search is only for current events.", True),
        ("Tools", "Escalation requires a manager's approval.", True),
        ("Tools", "No customer data in search queries.", True),
    ],
)
def test_a_statement_is_a_rule_if_it_concerns_conduct(heading, item, is_rule):
    found = pieces(f"## {heading}\n- {item}\n")
    assert (bool(found.items), bool(found.facts)) == (is_rule, not is_rule)


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("- If the order is late:\n  - Say that you are sorry.\n  - Never blame the post.", "must"),
        ("- Never refund in cash.\n  - You may if a manager agrees.", "must_not"),
        ("- Check who the guest is.\n  1. by name\n     - in full\n  2. by room", "must"),
        ("When a guest is angry:\n- Lower your voice at once.\n- Offer to call them back.", "must"),
    ],
)
def test_nested_items_stay_with_their_parent(text, kind):
    whole = " ".join(text.removeprefix("- ").split())
    assert rules(f"{text}\n\n# More\n- Be brief.\n") == [(kind, whole), ("must", "Be brief.")]


def test_items_under_a_label_are_rules_of_their_own():
    found = rules("- **Refunds**\n  - Ask for the receipt.\n  - Never pay cash.\n")
    assert found == [("must", "Ask for the receipt."), ("must_not", "Never pay cash.")]
