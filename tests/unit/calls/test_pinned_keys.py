"""Stored replies are found by these keys, so none of them may move."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from pytest_stageflow.calls.accounts import Account
from pytest_stageflow.calls.prompt_call import PromptCall
from pytest_stageflow.calls.routes import recognise
from pytest_stageflow.calls.secrets import Secrets
from pytest_stageflow.calls.types import Request
from pytest_stageflow.capture.app_calls import AppCall
from pytest_stageflow.capture.replay.lookup import RecordedCalls, RequestKey
from pytest_stageflow.capture.replay.stored import Aliases
from pytest_stageflow.capture.state import TrialState
from pytest_stageflow.capture.steering import _ReplacedCall
from pytest_stageflow.suite.spec import ModelSpec

HELLO = [{"role": "user", "content": "Hello"}]
SUITE = SimpleNamespace(
    settings=SimpleNamespace(root=Path("/")),
    spec=SimpleNamespace(defaults=SimpleNamespace(timeout_ms=1000)),
)


def trial():
    client = SimpleNamespace(senders=None, reads_recording=False, only_replays=False, is_dry=False)
    client.secrets = Secrets()
    return TrialState(client, Account(SUITE, {}, 2, 0), RecordedCalls({}, []), Aliases({}))


def own_request(params):
    return Request(ModelSpec(name="openai/gpt-4o", api_base="http://127.0.0.1:9/v1"), HELLO, params)


def prompt(**params):
    return list(PromptCall(own_request(params), trial().account, None).stored_keys())


def replaced(**params):
    return list(_ReplacedCall(own_request(params), trial()).stored_keys())


def captured(base="/v1", **params):
    body = json.dumps({"model": "gpt-4o-mini", "messages": HELLO, **params}).encode()
    request = recognise("POST", f"http://127.0.0.1:9{base}/chat/completions", body)
    return list(AppCall(trial(), None, RequestKey.of(request)).stored_keys())


@pytest.mark.parametrize(
    ("keys_of", "key"),
    [
        (prompt, "ce1391c70004ecc8463b2813b04fc0e8438b94d40721254971d34d36807b8c4c"),
        (captured, "95ce559abd4327898d4adedc58e861c4f994335fcc71525e0d06c847c583b84e"),
        (replaced, "0f3e9f2e9c21804f67acee8ea58ad91bc11c9d2df378b7a712e1bd786fbed4b3"),
    ],
)
def test_a_reply_is_stored_under_the_released_key(keys_of, key):
    assert keys_of(temperature=0.5)[0] == key


@pytest.mark.parametrize(
    ("keys_of", "key"),
    [
        (prompt, "0e74b2e33819b4c64203eefbd3105103db37241e655eeeab16ebb2e2c86f645f"),
        (captured, "97e3980c3eed95afef27f81f1ba29ac2ba0c7ea939d4c81ab5e9d299bfce6063"),
        (replaced, "14051d823b0c4d65dfa38930a38da3fa90a3a844eb9fdb823313553956f761af"),
    ],
)
def test_a_reply_stored_for_a_whole_float_is_still_looked_for(keys_of, key):
    assert key in keys_of(temperature=1.0)


@pytest.mark.parametrize("keys_of", [prompt, captured, replaced])
def test_equal_numbers_are_one_request(keys_of):
    assert keys_of(temperature=1)[0] == keys_of(temperature=1.0)[0]


@pytest.mark.parametrize("keys_of", [prompt, captured, replaced])
def test_the_order_of_required_does_not_count_but_that_of_properties_does(keys_of):
    def key(properties, required):
        schema = {"properties": {name: {} for name in properties}, "required": list(required)}
        return keys_of(response_format={"schema": schema})[0]

    assert key("ab", "ab") == key("ab", "ba")
    assert key("ab", "ab") != key("ba", "ab")


def test_two_deployments_at_one_host_have_keys_of_their_own():
    assert len({captured(base)[0] for base in ("/v1", "/stable/v1", "/candidate/v1")}) == 3
