"""A provider's settings are carried over, or else listed."""

import json

import pytest

from pytest_stageflow.promptfoo.importer.models import calls_as_given_by
from pytest_stageflow.promptfoo.importer.suites import import_config

URL = "https://localhost:9/chat"
SIGNED = {"sig": "{{signature}}", "at": "{{signatureTimestamp}}"}


@pytest.fixture
def draft_of(tmp_path):
    def draft(provider, **keys):
        tests = [{"vars": {"q": "a", "token": "t"}, "assert": [{"type": "is-json"}]}]
        file = tmp_path / "promptfooconfig.json"
        config = {"prompts": ["{{q}}"], "providers": [provider], "tests": tests, **keys}
        file.write_text(json.dumps(config))
        return import_config(file, None, "openai/j", "openai/e")[0]

    return draft


def service(**settings):
    return {"id": "https", "config": {"url": URL, "method": "POST", **settings}}


@pytest.mark.parametrize(("key", "name"), [("certPath", "c.pem"), ("pfxPath", "c.pfx")])
def test_tls_is_carried_over_without_its_password(draft_of, key, name):
    tls = {"caPath": "./ca.pem", key: name, "passphrase": "p", "servername": "localhost"}
    draft = draft_of(service(tls=tls))
    wanted = {"ca": "ca.pem", "cert": name, "password_env": "PASSPHRASE"}
    assert draft.keys["target"]["tls"] == wanted
    assert f"there is no file {name}" in [note.problem for note in draft.notes]


def test_a_signature_is_carried_over(draft_of):
    signing = {
        "pfxPath": "k.pfx",
        "pfxPassword": "{{env.PW}}",
        "signatureDataTemplate": r"app\n{{signatureTimestamp}}",
        "signatureAlgorithm": "SHA512",
    }
    target = draft_of(service(signatureAuth=signing, headers=SIGNED)).keys["target"]
    text = "app\n{{ signature_timestamp }}"
    wanted = {"key": "k.pfx", "text": text, "hash": "sha512", "password_env": "PW"}
    assert target["signature"] == wanted
    assert target["headers"] == {"sig": "{{signature}}", "at": "{{ signature_timestamp }}"}


@pytest.mark.parametrize(
    "settings",
    [
        {"headers": {"Authorization": "Bearer {{token}}"}},
        {"headers": SIGNED},
        {"tls": {"servername": "other"}},
        {"tls": {"key": "written out"}},
        {"signatureAuth": {"keystorePath": "k.jks"}, "headers": SIGNED},
        {"signatureAuth": {"keyPath": "k"}, "headers": SIGNED, "body": {"s": "{{signature}}"}},
    ],
)
def test_what_a_request_would_lack_is_a_loss(draft_of, settings):
    draft = draft_of(service(**settings))
    assert draft.losses
    assert "error" in draft.keys["target"]


def test_a_query_keeps_its_meaning(draft_of):
    provider = service(url=f"{URL}?team=R%26D", queryParams={"tag": "#1", "key": "{{env.K}}"})
    assert draft_of(provider).keys["target"]["url"] == f"{URL}?team=R%26D&tag=%231&key=${{K}}"


def test_llama_cpp_gets_the_prompt_with_no_chat_template(draft_of):
    target = draft_of({"id": "llama", "config": {"temperature": 0}}).keys["target"]
    assert (target["url"], target["reply_path"]) == ("http://localhost:8080/completion", "content")
    assert target["body"] == {"prompt": "{{q}}", "n_predict": 512, "temperature": 0}


def test_settings_that_choose_another_judge_or_address_are_listed(draft_of):
    provider = {"id": "openai:m", "env": {"OPENAI_BASE_URL": URL}}
    draft = draft_of(provider, commandLineOptions={"grader": "openai:other", "repeat": 2})
    wanted = {"the option grader is left out", "env is left out, so export its variables"}
    assert {note.problem for note in draft.notes} == wanted


def test_claude_behind_a_router_calls_tools_as_openai_does():
    routed = calls_as_given_by("openrouter:anthropic/claude-haiku-4.5", {})
    assert routed == calls_as_given_by("openai:m", {})
