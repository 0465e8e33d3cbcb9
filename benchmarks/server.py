"""A loopback server that answers like OpenAI's chat endpoint and counts what it is asked.

It prints its port, and ends when its standard input closes.
"""

import asyncio
import contextlib
import json
import re
import sys
import time
from dataclasses import asdict, dataclass, field
from typing import Any

SLOW_FACTOR = 20

_CONTENT_LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)", re.I)


@dataclass(frozen=True)
class Pace:
    seconds: float
    slow_every: int = 0  # 0: no call is slow

    def seconds_for(self, call: int) -> float:
        is_slow = self.slow_every and call % self.slow_every == 0
        return self.seconds * (SLOW_FACTOR if is_slow else 1)


@dataclass(frozen=True)
class Traffic:
    calls: int
    duplicates: int
    peak_in_flight: int
    # From the first call's start to the last one's. After that, no client can keep slots full.
    mean_in_flight: float


@dataclass
class Ledger:
    pace: Pace
    prompts: set[str] = field(default_factory=set)
    spans: list[tuple[float, float]] = field(default_factory=list)
    calls: int = 0
    in_flight: int = 0
    peak_in_flight: int = 0

    async def hold(self, prompt: str) -> None:
        self.prompts.add(prompt)
        self.calls += 1
        self.in_flight += 1
        self.peak_in_flight = max(self.peak_in_flight, self.in_flight)
        started = time.perf_counter()
        await asyncio.sleep(self.pace.seconds_for(self.calls))
        self.spans.append((started, time.perf_counter()))
        self.in_flight -= 1

    def traffic(self) -> Traffic:
        starts = [start for start, _ in self.spans] or [0.0]
        first, last = min(starts), max(starts)
        busy = sum(min(end, last) - start for start, end in self.spans)
        mean = busy / (last - first) if last > first else 0.0
        return Traffic(self.calls, self.calls - len(self.prompts), self.peak_in_flight, mean)


def completion(model: str, prompt: str) -> dict[str, Any]:
    message = {"role": "assistant", "content": f"You asked: {prompt} The answer is 42."}
    return {
        "id": "chatcmpl-loopback",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": model,
        "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 12, "completion_tokens": 18, "total_tokens": 30},
    }


class Server:
    def __init__(self) -> None:
        self._ledger = Ledger(Pace(0))

    async def converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        hang_ups = (asyncio.IncompleteReadError, ConnectionError)
        with contextlib.closing(writer), contextlib.suppress(*hang_ups):
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                length = _CONTENT_LENGTH.search(head)
                body = await reader.readexactly(int(length[1]) if length else 0)
                status, answer = await self._answer(head.split(b" ", 2)[1], body)
                text = json.dumps(answer)
                headers = f"Content-Type: application/json\r\nContent-Length: {len(text)}"
                writer.write(f"HTTP/1.1 {status}\r\n{headers}\r\n\r\n{text}".encode())

    async def _answer(self, path: bytes, body: bytes) -> tuple[str, dict[str, Any]]:
        if path == b"/v1/chat/completions":
            request = json.loads(body)
            prompt = request["messages"][-1]["content"]
            await self._ledger.hold(prompt)
            return "200 OK", completion(request["model"], prompt)
        if path == b"/orders":
            return "200 OK", {"state": "done", **json.loads(body)}
        if path == b"/reset":
            self._ledger = Ledger(Pace(**json.loads(body)))
            return "200 OK", {}
        if path == b"/traffic":
            return "200 OK", asdict(self._ledger.traffic())
        # This is also every tool's proxy, so what is meant for the internet ends here.
        return "403 Forbidden", {}


async def serve() -> None:
    server = await asyncio.start_server(Server().converse, "127.0.0.1", 0, backlog=1024)
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)
    server.close()


if __name__ == "__main__":
    asyncio.run(serve())
