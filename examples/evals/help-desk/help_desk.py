"""A bicycle shop's help desk. It searches the shop's articles, and can track or cancel an order.

This is the app under test. It knows nothing of the plugin, and talks to any server that has
OpenAI's chat API: by default llama.cpp's, on this machine.
"""

import json
import os
import re
from pathlib import Path
from urllib.request import Request, urlopen

from openai import OpenAI

client = OpenAI(
    base_url=os.environ.get("HELP_DESK_URL", "http://127.0.0.1:8080/v1"),
    api_key=os.environ.get("HELP_DESK_API_KEY", "none"),
)
MODEL = os.environ.get("HELP_DESK_MODEL", "SmolLM2-360M-Instruct")
SHOP_URL = os.environ.get("HELP_DESK_SHOP_URL", "http://127.0.0.1:8081")

ARTICLES = json.loads(Path(__file__).with_name("articles.json").read_text(encoding="utf-8"))
ORDERS = {1042: "shipped, and arrives on Friday", 2317: "cancelled"}

PROMPT = """You answer for a bicycle shop, in one sentence.
Answer from the articles.
Call track_order when the customer gives an order number.
Never offer a discount."""
CANCEL_PROMPT = "You answer for a bicycle shop, in one sentence. Call cancel_order to cancel."

ORDER_NUMBER = {
    "type": "object",
    "properties": {"number": {"type": "integer"}},
    "required": ["number"],
}


def example(question, tool, state):
    """So small a model calls a tool only after it has seen that done."""
    call = {"name": tool, "arguments": '{"number": 5150}'}
    return [
        {"role": "user", "content": question},
        {
            "role": "assistant",
            "tool_calls": [{"id": "example", "type": "function", "function": call}],
        },
        {"role": "tool", "tool_call_id": "example", "content": f"Order 5150 is {state}."},
        {"role": "assistant", "content": f"Your order 5150 is {state}."},
    ]


def stems(text):
    return {word[:5] for word in re.findall(r"[a-z]{4,}", text.lower())}


def search(question, most=2):
    """The ids of the articles that share the most words with the question."""
    shared = {name: len(stems(question) & stems(text)) for name, text in ARTICLES.items()}
    best = sorted(shared, key=shared.get, reverse=True)[:most]
    return [name for name in best if shared[name]]


def track_order(number):
    """Get the status of an order."""
    return f"Order {number} is {ORDERS.get(number, 'unknown')}."


def cancel_order(number):
    """Cancel an order."""
    body = json.dumps({"order": number}).encode()
    request = Request(f"{SHOP_URL}/cancellations", body, {"Content-Type": "application/json"})
    try:
        response = urlopen(request, timeout=10)
    except OSError:  # a retry as it is often written; README.md shows what is wrong with it
        response = urlopen(request, timeout=10)
    with response:
        return f"Order {number} is {json.load(response)['state']}."


def chat(messages, tool):
    function = {"name": tool.__name__, "description": tool.__doc__, "parameters": ORDER_NUMBER}
    response = client.chat.completions.create(
        model=MODEL,
        messages=messages,
        tools=[{"type": "function", "function": function}],
        temperature=0,
        max_tokens=48,
    )
    return response.choices[0].message


def answer(question):
    sources = search(question)
    articles = "".join(f"Article: {ARTICLES[name]}\n" for name in sources)
    # The tool that writes is offered only to a customer who speaks of cancelling.
    if "cancel" in question.lower():
        prompt, tool = CANCEL_PROMPT, cancel_order
        shown = example("Please cancel order 5150.", "cancel_order", "cancelled")
    else:
        prompt, tool = PROMPT, track_order
        shown = example("What is the status of order 5150?", "track_order", "being packed")
    messages = [
        {"role": "system", "content": prompt},
        *shown,
        {"role": "user", "content": articles + question},
    ]
    message = chat(messages, tool)
    if message.tool_calls:
        messages.append(message.model_dump(exclude_none=True))
        for call in message.tool_calls:
            result = tool(**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
        message = chat(messages, tool)
    return {"reply": message.content, "sources": sources}
