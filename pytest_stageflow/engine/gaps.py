"""Answers on which a trial's graders pass without having checked anything."""

import re
from collections.abc import Iterator, Sequence
from itertools import product

from pytest_stageflow.calls.types import Reply
from pytest_stageflow.core import limits
from pytest_stageflow.core.cases import Case
from pytest_stageflow.core.data import as_text
from pytest_stageflow.core.output import Output
from pytest_stageflow.graders.base import Grader, ReadsPath
from pytest_stageflow.graders.groups import is_ban, ungrouped
from pytest_stageflow.readers.files import GuessedEncoding
from pytest_stageflow.suite.loading import Preparation
from pytest_stageflow.targets.answers import cut_short_in

_NON_ASCII_WORD = re.compile(r"(?<![A-Za-z])[A-Za-z]*(?:[^\0-\x7f][A-Za-z]*)+")


def gaps_of(
    output: Output, graders: Sequence[Grader], case: Case, preparation: Preparation
) -> Iterator[str]:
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
    yield from _misread_bans(output, graders, case, preparation)


def _misread_bans(
    output: Output, graders: Sequence[Grader], case: Case, preparation: Preparation
) -> Iterator[str]:
    """A ban passes on a word that is there, if the word's file was read in a wrong encoding."""
    guesses = [each for each in preparation.warnings if isinstance(each, GuessedEncoding)]
    if not guesses or not any(is_ban(grader, case) for grader in ungrouped(graders)):
        return
    written = as_text([case.input, case.expected, case.graders, preparation.suite.spec.graders])
    said = as_text(output.data()).casefold()
    for guess, word in product(guesses, sorted(set(_NON_ASCII_WORD.findall(written)))):
        for encoding, reading in guess.other_readings(word):
            if reading.casefold() in said and reading.casefold() not in written.casefold():
                problem = f'the answer has "{reading}", which a ban may have misread as "{word}"'
                yield f"{problem}; save the file as UTF-8, or give its dataset encoding: {encoding}"
                return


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
