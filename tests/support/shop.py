"""A service for an app's tools, and an agent whose one tool sends it a refund."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from apps import app, echo

AGENT = """
SHOP = os.environ["SHOP_URL"]

def refund(**args):
    return client.post(SHOP + "/refunds", json=args).raise_for_status().text

def answer(input):
    text = input if isinstance(input, str) else input["text"]
    chat = [{"role": "user", "content": text}]
    while True:
        asked = {"model": "gpt-4o-mini", "messages": chat}
        message = client.post(URL, json=asked, headers=HEADERS).json()["choices"][0]["message"]
        if not message.get("tool_calls"):
            return message["content"]
        (call,) = message["tool_calls"]
        try:
            result = str(refund(**json.loads(call["function"]["arguments"])))
        except Exception as error:
            result = f"Error: {type(error).__name__}"
        chat += [message, {"role": "tool", "tool_call_id": call["id"], "content": result}]
"""


def calls_refund(call):
    return echo(call, tool="refund")


def agent(project, code=AGENT, tools=None, **keys):
    keys.setdefault("graders", [{"type": "contains", "value": "question"}])
    return app(project, code, capture={"tools": tools or {}}, **keys)


def effects(run, *fields):
    return [tuple(each[field] for field in fields) for each in run.output["effects"]]


def sending(deed):
    """An app that does something and tells the model what came of it."""
    return (
        "import asyncio, http.client, urllib.request\n"
        'SHOP = os.environ["SHOP_URL"]\n'
        f"{deed}\n"
        "def answer(input): return ask(f'{input} {send()}')"
    )


RAW_POST = """
def send():
    connection = http.client.HTTPConnection(SHOP[7:])
    try:
        connection.request("POST", "/refunds", "{}")
        return connection.getresponse().status
    except OSError:
        return "failed"
    finally:
        connection.close()
"""


class Shop(ThreadingHTTPServer):
    """`requests` has the method, path and body of each. Every response has a new id."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        self.status = 200
        self.body = None
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        shop = self.server
        body = self.rfile.read(int(self.headers.get("Content-Length") or 0))
        shop.requests.append((self.command, self.path, body))
        out = shop.body or json.dumps({"id": f"r-{len(shop.requests)}"}, indent=1).encode()
        self.send_response(shop.status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(out)))
        self.send_header("X-Total-Count", "3")
        self.end_headers()
        self.wfile.write(out)

    do_GET = do_PUT = do_POST

    def log_message(self, *_):
        pass
