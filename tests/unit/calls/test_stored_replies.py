"""Secrets in stored replies, and replies that are not a provider's."""

import json

import pytest
from harness import OPENAI

from pytest_stageflow.calls.secrets import Secrets
from pytest_stageflow.calls.store.keys import cache_key, first_version_key
from pytest_stageflow.calls.store.redaction import redact, unredact
from pytest_stageflow.calls.types import Request
from pytest_stageflow.core.errors import TrialError
from pytest_stageflow.suite.spec import ModelSpec

SECRET = "shop-made-up-81c2f07d"
OTHER = "another-made-up-value-1"


def knowing(**values):
    secrets = Secrets()
    for name, value in values.items():
        secrets.learn(name, value)
    return secrets


def replayed(stored, **values):
    warnings = []
    return unredact(stored, knowing(**values), warnings.append)["text"], warnings


def test_a_secret_is_put_back_only_if_it_is_the_same_one():
    stored = redact({"text": f"It is {SECRET}."}, knowing(SHOP_KEY=SECRET))
    assert SECRET not in json.dumps(stored)
    assert replayed(stored, SHOP_KEY=SECRET) == (f"It is {SECRET}.", [])
    assert replayed(stored, SHOP_KEY=OTHER, RENAMED=SECRET) == (f"It is {SECRET}.", [])
    with pytest.raises(TrialError, match="SHOP_KEY, which is not set here"):
        replayed(stored)
    with pytest.raises(TrialError, match="SHOP_KEY, which has another value here"):
        replayed(stored, SHOP_KEY=OTHER)


def test_a_models_own_mark_and_two_secrets_of_one_name_come_back_as_they_were():
    secrets = knowing(api_key=SECRET)
    secrets.learn("api_key", OTHER)
    text = f"{SECRET} {OTHER} [redacted api_key]"
    assert unredact(redact({"text": text}, secrets), secrets, pytest.fail)["text"] == text


@pytest.mark.parametrize("name", ["SHOP_KEY", "PASSWORD", "x-api-key", "password in DB_URL"])
def test_a_mark_with_no_checksum_needs_its_secret_and_is_doubted(name):
    stored = {"text": f"[redacted {name}]"}
    with pytest.raises(TrialError, match="cannot be graded"):
        replayed(stored)
    text, (warning,) = replayed(stored, **{name: SECRET})
    assert (text, "may be another" in warning) == (SECRET, True)


@pytest.mark.parametrize("text", ["[redacted password]", "[redacted EMAIL]", "[redacted API key]"])
def test_a_models_own_mark_needs_no_secret(text):
    assert replayed({"text": text}) == (text, [])


def key(function=cache_key, **params):
    return function(Request(ModelSpec(name=OPENAI), params=params), 1)


@pytest.mark.parametrize(
    "params",
    [
        {"stop_token": "END_OF_ANSWER_1"},
        {"eos_token_id": [2, 32000]},
        {"forced_token_id": 7},
        {"separator_token": "<|next-part|>"},
        {"routing_key": "blue"},
    ],
)
def test_a_setting_that_is_named_like_a_credential_is_in_the_key_and_no_secret(params):
    assert key(**params) != key() == key(first_version_key, **params)
    secrets = Secrets()
    secrets.learn_model(ModelSpec(name=OPENAI), {**params, "extra_body": params})
    assert secrets.names == {}
    ((name, value),) = params.items()
    assert unredact({"text": f"[redacted {name}]"}, secrets, pytest.fail) == {"text": str(value)}


@pytest.mark.parametrize(
    "name", ["api_key", "token", "azure_ad_token", "aws_access_key_id", "gateway_token", "password"]
)
def test_a_credential_is_a_secret_and_not_in_the_key(name):
    assert key(**{name: SECRET}) == key(input_cost_per_token=0.1) == key()
    secrets = Secrets()
    secrets.learn_model(ModelSpec(name=OPENAI), {name: SECRET})
    assert secrets.hide(SECRET) == f"[redacted {name}]"


@pytest.mark.parametrize(
    "password", [48213377, "48213377", "Tr0ub4dor(3)x", "a-horse-and-a-battery"]
)
def test_a_requests_password_is_taken_out_of_the_reply_that_repeats_it(password):
    asked = [{"role": "system", "content": json.dumps({"password": password})}]
    args = {"code": password}
    reply = {"text": f"It is {password}.", "input": args, "arguments": json.dumps(args)}
    stored = redact(reply, Secrets(), asked)
    assert str(password) not in json.dumps(stored)
    assert unredact(stored, Secrets(), pytest.fail, asked) == stored | reply

    _, shown = Secrets().hide([asked, reply])
    assert str(password) not in json.dumps(shown)
    assert json.loads(shown["arguments"]) == shown["input"] == {"code": "[redacted password]"}


def test_a_longer_number_is_not_taken_for_a_password():
    others = "148213377, 48213377.5 and 0.48213377"
    assert Secrets().hide([{"password": 48213377}, others])[1] == others
