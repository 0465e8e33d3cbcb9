"""The two places in which a request can be changed: on its way out, and in who answers it."""

import asyncio
import json
from contextlib import nullcontext
from types import SimpleNamespace

from pytest_stageflow.calls.accounts import Account
from pytest_stageflow.calls.pipeline import Client
from pytest_stageflow.calls.secrets import Secrets
from pytest_stageflow.calls.store.cache import Cache
from pytest_stageflow.calls.types import Reply
from pytest_stageflow.calls.wire import write_response
from pytest_stageflow.capture.exchanges import HttpRequest, Substitute
from pytest_stageflow.capture.replay.lookup import RecordedCalls
from pytest_stageflow.capture.trial import CaptureSetup, TrialCapture

BODY = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": "Hello"}]}
REQUEST = HttpRequest("POST", "http://127.0.0.1/v1/chat/completions", {}, json.dumps(BODY).encode())


def opened(folder, **setup):
    client = Client(Cache(folder, "run"), None, Secrets(), "on", "error")
    client.slot = lambda *_, **__: nullcontext(SimpleNamespace())
    suite = SimpleNamespace(settings=SimpleNamespace(root=folder))
    return TrialCapture(
        client, Account(suite, {}, 1, 0), RecordedCalls({}, []), "input", CaptureSetup(**setup)
    )


def test_the_edited_request_is_what_goes_out_and_is_shown(tmp_path):
    async def edit(request, trial):
        return request.with_texts(str.upper)

    async def trial():
        capture = opened(tmp_path, steer=edit)
        pass_through = await capture.decide(REQUEST)
        await capture.close()
        return pass_through, capture.calls

    pass_through, (call,) = asyncio.run(trial())
    assert pass_through.is_edited
    assert json.loads(pass_through.body)["messages"][0]["content"] == "HELLO"
    assert call.request.messages[0].text == "HELLO"


def test_another_sender_can_answer(tmp_path):
    async def sender(request, trial):
        reply = Reply(text="Hi")
        return Substitute(request, write_response(request, reply), reply, is_replayed=False)

    async def trial():
        capture = opened(tmp_path, steer=sender)
        response = await capture.decide(REQUEST)
        await capture.close()
        return response, capture.calls, await capture.decide(REQUEST)

    response, (call,), late = asyncio.run(trial())
    assert (response.status, call.response.reply.text, late.status) == (200, "Hi", 400)
