"""The workload with no framework: no cache, no report, no retries of its own."""

import asyncio
import csv
import re
from pathlib import Path

import litellm


async def passes(question: str, slots: asyncio.Semaphore) -> bool:
    async with slots:
        response = await litellm.acompletion(
            model="openai/gpt-4o-mini", messages=[{"role": "user", "content": question}]
        )
    text = response.choices[0].message.content
    return question in text and bool(re.search(r"answer is \d+", text)) and "sorry" not in text


async def main() -> None:
    cases = csv.DictReader(Path("cases.csv").read_text().splitlines())
    slots = asyncio.Semaphore(64)
    results = await asyncio.gather(*(passes(case["question"], slots) for case in cases))
    print(sum(results), "passed")


asyncio.run(main())
