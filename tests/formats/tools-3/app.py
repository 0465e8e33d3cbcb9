import json
import os

import httpx

MODEL = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
SHOP = os.environ.get("SHOP_URL", "http://127.0.0.1:9")


def note(text):
    return ("noted", len(text))


def ask(chat):
    response = httpx.post(MODEL, json={"model": "gpt-4o-mini", "messages": chat})
    return response.json()["choices"][0]["message"]


def answer(input):
    chat = [{"role": "user", "content": input}]
    chat.append(ask(chat))
    (call,) = chat[-1]["tool_calls"]
    result = httpx.post(SHOP + "/refunds", json=json.loads(call["function"]["arguments"])).text
    chat.append({"role": "tool", "tool_call_id": call["id"], "content": f"{result} {note(result)}"})
    return ask(chat)["content"]
