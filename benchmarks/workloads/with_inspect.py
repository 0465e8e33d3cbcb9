"""The workload in Inspect AI."""

import re

import inspect_ai
from inspect_ai.dataset import FieldSpec, csv_dataset
from inspect_ai.scorer import CORRECT, INCORRECT, Score, Scorer, Target, accuracy, includes, scorer
from inspect_ai.solver import TaskState, generate


@scorer(metrics=[accuracy()])
def matches(pattern: str) -> Scorer:
    async def score(state: TaskState, target: Target) -> Score:
        return Score(value=CORRECT if re.search(pattern, state.output.completion) else INCORRECT)

    return score


@scorer(metrics=[accuracy()])
def lacks(text: str) -> Scorer:
    async def score(state: TaskState, target: Target) -> Score:
        return Score(value=INCORRECT if text in state.output.completion else CORRECT)

    return score


task = inspect_ai.Task(
    dataset=csv_dataset("cases.csv", FieldSpec(input="question", target="question")),
    solver=generate(cache=True),
    scorer=[includes(), matches(r"answer is \d+"), lacks("sorry")],
)
(log,) = inspect_ai.eval(
    task,
    model="openai/gpt-4o-mini",
    model_args={"responses_api": False},
    max_connections=64,
    display="none",
)
assert log.results is not None, log.error
checks = log.results.scores
print(min(round(each.metrics["accuracy"].value * each.scored_samples) for each in checks), "passed")
