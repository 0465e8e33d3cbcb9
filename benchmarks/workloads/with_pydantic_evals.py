"""The workload in pydantic-evals, which leaves the model call to its user."""

import csv
import re
from dataclasses import dataclass
from pathlib import Path

from openai import AsyncOpenAI
from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import Evaluator, EvaluatorContext

client = AsyncOpenAI()


@dataclass
class TextChecks(Evaluator[str, str]):
    async def evaluate(self, ctx: EvaluatorContext[str, str]) -> dict[str, bool]:
        return {
            "on-topic": ctx.inputs in ctx.output,
            "answers": bool(re.search(r"answer is \d+", ctx.output)),
            "no-apology": "sorry" not in ctx.output,
        }


async def ask(question: str) -> str:
    response = await client.chat.completions.create(
        model="gpt-4o-mini", messages=[{"role": "user", "content": question}]
    )
    return response.choices[0].message.content or ""


rows = csv.DictReader(Path("cases.csv").read_text().splitlines())
cases = [Case(name=row["id"], inputs=row["question"]) for row in rows]
dataset = Dataset(name="workload", cases=cases, evaluators=[TextChecks()])
report = dataset.evaluate_sync(ask, max_concurrency=64, progress=False)
verdicts = [[check.value for check in case.assertions.values()] for case in report.cases]
print(verdicts.count([True, True, True]), "passed")
