import json
import urllib.request

URL = "http://127.0.0.1:38903/v1/chat/completions"


def answer(input):
    body = {"model": "team", "messages": [{"role": "user", "content": input}]}
    with urllib.request.urlopen(URL, json.dumps(body).encode()) as response:
        return json.load(response)["choices"][0]["message"]["content"]
