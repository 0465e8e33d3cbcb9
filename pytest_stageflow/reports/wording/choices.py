"""Which variant would do, and for how much."""

from pytest_stageflow.core.data import count
from pytest_stageflow.reports.wording.text import exact_dollars, one_line, percent
from pytest_stageflow.results.choosing import Candidate, Choice


def choice_notes(choice: Choice) -> list[str]:
    """The answer, and then a line for each later variant."""
    first, *others = choice.candidates
    notes = [_answer(choice)]
    if first.cost_usd is None:
        notes.append(f"{one_line(first.variant)} has no known price, so it may cost less")
    return notes + [f"{one_line(each.variant)} {_standing(each, choice)}" for each in others]


def _margin(choice: Choice) -> str:
    return "1 point" if choice.margin == 0.01 else f"{choice.margin * 100:g} points"


def _answer(choice: Choice) -> str:
    first = choice.candidates[0]
    chosen = next((each for each in choice.candidates if each.variant == choice.cheapest), None)
    if chosen is None or chosen.cost_usd is None:
        return f"the data cannot tell which is cheapest within {_margin(choice)} of the first"
    price = f"{exact_dollars(chosen.cost_usd)} a trial"
    if chosen is first:
        price += ", the first itself"
    elif first.cost_usd:
        price += f", {percent(1 - chosen.cost_usd / first.cost_usd)} less than the first"
    return f"cheapest within {_margin(choice)}: {one_line(chosen.variant)}, {price}"


def _standing(candidate: Candidate, choice: Choice) -> str:
    if candidate.bounds is None:
        return "ran no case that the first ran"
    cases = count(candidate.compared, "case")
    if candidate.standing == "beyond_margin":
        return f"is more than {_margin(choice)} worse, on {cases}"
    if not candidate.pass_rate:
        return "passed no trial"
    if candidate.standing == "within_margin":
        text = f"is no more than {_margin(choice)} worse, on {cases}"
    else:
        text = f"may be up to {-candidate.bounds[0] * 100:.1f} points worse: {cases} cannot tell"
    return text if candidate.cost_usd is not None else f"{text}; its price is unknown"
