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
from pytest_stageflow.capture.exchanges import HttpRequest
from pytest_stageflow.capture.replay.lookup import RecordedCalls
from pytest_stageflow.capture.replay.stored import Aliases
from pytest_stageflow.capture.steering import OtherProvider
from pytest_stageflow.capture.trial import TrialCapture
from pytest_stageflow.suite.spec import ModelSpec

BODY = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": "Hello"}]}
REQUEST = HttpRequest("POST", "http://127.0.0.1/v1/chat/completions", {}, json.dumps(BODY).encode())


def opened(folder, steer):
    client = Client(Cache(folder, "run"), None, Secrets(), "on", "error")
    client.slot = lambda *_, **__: nullcontext(SimpleNamespace())
    defaults = SimpleNamespace(timeout_ms=1000)
    account = Account(SimpleNamespace(spec=SimpleNamespace(defaults=defaults)), {}, 1, 0)
    steering = SimpleNamespace(steer=steer)
    return TrialCapture(client, account, RecordedCalls({}, []), Aliases({}), steering=steering)


def test_the_edited_request_is_what_goes_out_and_is_shown(tmp_path):
    async def edit(request, shown, trial):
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
    async def ask_model(call):
        return Reply(text="Hi")

    async def trial():
        other = OtherProvider(ModelSpec(name="anthropic/other"))
        capture = opened(tmp_path, steer=other.answer)
        capture.client.ask_model = ask_model
        response = await capture.decide(REQUEST)
        await capture.close()
        return response, capture.calls, await capture.decide(REQUEST)

    response, (call,), late = asyncio.run(trial())
    assert (response.status, call.response.reply.text, late.status) == (200, "Hi", 400)
