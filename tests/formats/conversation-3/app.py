"""An app whose calls were answered by a test server that repeats the last message."""

import json
import os
from urllib.request import Request, urlopen


def answer(input):
    messages = []
    for step in range(7):
        messages.append({"role": "user", "content": f"{input} ({step})"})
        body = json.dumps({"model": "gpt-4o-mini", "messages": messages}).encode()
        with urlopen(Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body)) as got:
            messages.append(json.load(got)["choices"][0]["message"])
    return messages[-1]["content"]
