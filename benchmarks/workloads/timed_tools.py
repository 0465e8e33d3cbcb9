"""An app that makes many requests of a tool, and writes down the median time of one."""

import os
import statistics
import time
from pathlib import Path

import httpx

client = httpx.Client()


def milliseconds(number: int) -> float:
    order = {"order": number, "note": "word " * 40}
    started = time.perf_counter()
    client.post(f"{os.environ['SHOP_URL']}/orders", json=order).raise_for_status()
    return (time.perf_counter() - started) * 1000


def answer(question: str) -> str:
    body = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": question}]}
    client.post(f"{os.environ['OPENAI_BASE_URL']}/chat/completions", json=body).raise_for_status()
    median = statistics.median(map(milliseconds, range(int(os.environ["CALLS"]))))
    Path("milliseconds").write_text(str(median))
    return "done"
