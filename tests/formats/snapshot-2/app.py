import json
import os
import urllib.request


def ask(text):
    messages = [{"role": "system", "content": "Be calm."}, {"role": "user", "content": text}]
    body = json.dumps({"model": "gpt-4o-mini", "messages": messages}).encode()
    response = urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body)
    return json.load(response)["choices"][0]["message"]["content"]


def answer(input):
    return ask("Shorten this: " + ask(input))
