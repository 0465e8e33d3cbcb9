"""What a trial shows of a captured app's set-up, and of the changes that the run made to it."""

import re

from pydantic import BaseModel, Field

# By part: the names of the "model"s, and fingerprints of each "prompt" and each set of "tools".
Fingerprints = dict[str, list[str]]

# What an app sent, by part. A step is a request without the messages that a model or a tool wrote,
# so all rounds of an agent's loop are one step. The first step's parts start with "app.", and the
# next one's with "app.call2.":
#   system, user, user#2, assistant, embedded, tools.NAME   a text, or a tool's description
#   params.KEY   that key of the body as JSON, with a reference in place of each of those texts
#   api, model
# "result.TOOL.ARGUMENTS" is a fingerprint of what a tool returned. Two more parts, by a step's
# fingerprint, say what it took from replies. Like results, they cannot be undone:
#   "quotes.STEP"    for each quote, the steps whose replies had it, joined by "|"
#   "history.STEP"   for each of its requests, how many of the model's messages it sent back
Sent = dict[str, str]
CONVERSATION_KEYS = ("messages", "contents", "input")
# A hole in a text is what differs by case or run: a quote of a reply, the input, or ignored text.
QUOTE = re.compile(r"⟦([^⟦⟧\n]*)⟧")
BLANK_QUOTE = "⟦…⟧"
HOLE = re.compile(r"(⟦[^⟦⟧\n]*⟧|⟪input \d+⟫|\[ignored\])")
REFERENCE = re.compile(r"⟦=([^⟦⟧]+)⟧")


def quoted(text: str) -> str:
    """A short quote keeps its words, since they may just as well be the prompt's own."""
    return f"⟦{text}⟧" if re.fullmatch(r"[^⟦⟧\n=]{1,19}", text) else BLANK_QUOTE


def input_hole(number: int) -> str:
    """Stands for the nth text in the case's input, so that all cases show an edit alike."""
    return f"⟪input {number}⟫"


def reference_to(part: str) -> str:
    return f"⟦={part}⟧"


class AppUse(BaseModel):
    """What one trial's app sent. It is stored with the trial's result."""

    opening: Fingerprints = Field(default_factory=dict)  # of its first call, which no model swayed
    later: Fingerprints = Field(default_factory=dict)  # those that only its other calls had
    sent: Sent = Field(default_factory=dict)
    rules: list[str] = Field(default_factory=list)  # those whose text was in a request
    is_rule_mutated: bool = False  # a mutant's rule was changed in a request
    is_model_replaced: bool = False  # in at least one call
    # Its calls of a model, less the embeddings. None in older results, which did not count them.
    chat_calls: int | None = None
    held: list[str] = Field(default_factory=list)  # the tools whose requests were to be held
    has_tool_outage: bool = False  # a live tool was down, or refused the app's key
