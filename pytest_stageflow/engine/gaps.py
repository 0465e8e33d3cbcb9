"""Answers on which a trial's graders pass without having checked anything."""

from collections.abc import Iterator, Sequence

from pytest_stageflow.calls.types import Reply
from pytest_stageflow.core import limits
from pytest_stageflow.core.cases import Case
from pytest_stageflow.core.output import Output
from pytest_stageflow.graders.base import Grader, ReadsPath
from pytest_stageflow.graders.groups import is_ban, ungrouped
from pytest_stageflow.targets.answers.picking import cut_short_in


def gaps_of(output: Output, graders: Sequence[Grader], case: Case) -> Iterator[str]:
    """`graders` are those that gave a grade."""
    if not graders:
        return
    is_silent = not output.final_reply.strip() and output.payload is None
    if is_silent and all(map(_bans_words, graders)):
        problem = "the reply has no text, and the graders only ban words in it"
        yield f"{problem}; add a grader of what the agent did"
    if (how := _cut_short(output)) and all(is_ban(grader, case) for grader in graders):
        problem = f"the reply {how}, and the graders only ban, so its rest went unchecked"
        yield f"{problem}; raise max_tokens, or add a grader of what the reply must say"
    if _has_cut_files(output) and any(_reads_files(each) for each in ungrouped(graders)):
        yield 'the output holds only a part of the changed files; use a "file" grader'


def _has_cut_files(output: Output) -> bool:
    lengths = [len(text) for text in output.files.values() if isinstance(text, str)]
    return len(output.files) == limits.LISTED_FILES or limits.FILE_CHARACTERS in lengths


def _reads_files(grader: Grader) -> bool:
    return isinstance(grader, ReadsPath) and grader.path_read.steps[0] == "files"


def _bans_words(grader: Grader) -> bool:
    reads_reply = grader.type in ("contains", "regex") and "path" not in grader.model_fields_set
    return grader.negate and reads_reply


def _cut_short(output: Output) -> str | None:
    """Why the answer is not whole, by the word of its target, its response or its model call."""
    if output.reading.cut_short:
        return output.reading.cut_short
    if output.reading.is_payload_a_transcript and (how := cut_short_in([output.payload])):
        return how
    said = [message.text for message in output.messages if message.role == "assistant"]
    for call in output.model_calls or []:
        how, text = Reply(finish_reason=call.finish_reason).cut_short, call.reply.strip()
        # A router's call is often held to one token on purpose, and its reply is not passed on.
        if how and text and any(_passes_on(each, text) for each in said):
            return how
    return None


def _passes_on(answer: str, reply: str) -> bool:
    return answer.strip() == reply or (len(reply.split()) > 2 and reply in answer)
