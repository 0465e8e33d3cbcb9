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


@pytest.mark.parametrize(
    ("provider", "settings", "params"),
    [
        ("openai:gpt-4o", {}, {"temperature": 0, "max_tokens": 1024}),
        ("openrouter:a/b", {"temperature": 1}, {"temperature": 1, "max_tokens": 1024}),
        ("openai:responses:gpt-4o", {"max_output_tokens": 9}, {"temperature": 0, "max_tokens": 9}),
        ("openai:gpt-4o", {"omitDefaults": True}, None),
        ("openai:o3-mini", {"temperature": 1}, None),
        ("anthropic:messages:claude-haiku-4-5", {"top_p": 1}, {"max_tokens": 1024, "top_p": 1}),
        ("google:gemini-2.5-flash", {}, None),
    ],
)
def test_a_model_gets_the_settings_that_promptfoo_sends(draft_of, provider, settings, params):
    assert draft_of({"id": provider, "config": settings}).keys["target"].get("params") == params


def test_defaults_that_are_not_known_are_listed(draft_of):
    (note,) = draft_of("bedrock:meta.llama3").notes
    assert "temperature and max_tokens for bedrock" in note.problem


def test_the_usual_key_goes_to_another_address_as_it_did(draft_of):
    draft = draft_of({"id": "openai:gpt-4o", "config": {"apiBaseUrl": URL}})
    assert draft.keys["target"]["model"]["api_key_env"] == "OPENAI_API_KEY"


def asserting(assertion, **keys):
    return [{"vars": {"q": "a"}, "assert": [assertion], **keys}]


@pytest.mark.parametrize(("kind", "match"), [("similar", "any"), ("not-similar", "all")])
def test_a_list_of_similar_texts(draft_of, kind, match):
    draft = draft_of("echo", tests=asserting({"type": kind, "value": ["a", "b"]}))
    assert draft.keys["dataset"][0]["graders"][0]["match"] == match


def test_an_assertions_own_embedding_model_is_used(draft_of):
    tests = asserting({"type": "similar", "value": "a", "provider": "voyage:voyage-3"})
    (grader,) = draft_of("echo", tests=tests).keys["dataset"][0]["graders"]
    assert grader["model"] == "voyage/voyage-3"


@pytest.mark.parametrize("provider", ["huggingface:sentence-similarity:a/b", "file://own.py"])
def test_an_assertions_own_model_is_never_swapped_for_the_default(draft_of, provider):
    tests = asserting({"type": "similar", "value": "a", "provider": provider})
    assert len(draft_of("echo", tests=tests).losses) == 1


def test_a_stand_in_for_a_tests_model_is_listed(draft_of):
    tests = asserting({"type": "similar", "value": "a"}, options={"provider": "ollama:bge"})
    assert "openai/e stands in" in draft_of("echo", tests=tests).notes[0].problem


@pytest.mark.parametrize(
    ("part", "file", "losses"),
    [
        (None, "a.png", 1),
        (None, "a.mp3", 1),
        ({"type": "text", "text": "{{q}}"}, "a.png", 1),
        ({"type": "image", "source": {"type": "base64", "data": "{{q}}"}}, "a.png", 1),
        ({"type": "image_url", "image_url": {"url": "{{q}}"}}, "a.png", 0),
    ],
)
def test_a_file_is_never_sent_as_text(draft_of, tmp_path, part, file, losses):
    (tmp_path / file).write_bytes(bytes(range(60)))
    (tmp_path / "chat.json").write_text(json.dumps([{"role": "user", "content": [part]}]))
    tests = [{"vars": {"q": f"file://{file}"}, "assert": [{"type": "is-json"}]}]
    prompt = "file://chat.json" if part else "Describe {{q}}"
    assert len(draft_of("google:gemini-2.5-flash", prompts=[prompt], tests=tests).losses) == losses


def with_image(tmp_path, assertion, name="a.png"):
    (tmp_path / name).write_bytes(bytes(range(60)))
    return [{"vars": {"q": f"file://{name}"}, "assert": [assertion]}]


def test_an_image_is_not_sent_as_a_system_message(draft_of, tmp_path):
    provider = {"id": "openai:responses:gpt-4o", "config": {"instructions": "{{q}}"}}
    draft = draft_of(provider, prompts=["Hi"], tests=with_image(tmp_path, {"type": "is-json"}))
    assert "would be sent as text" in draft.losses[0].problem


def test_an_image_is_not_sent_as_a_rubric(draft_of, tmp_path):
    tests = with_image(tmp_path, {"type": "llm-rubric", "value": "It describes {{q}}"})
    assert "image as text" in draft_of("echo", tests=tests).losses[0].problem


def test_an_image_for_a_prompts_function_is_noted(draft_of, tmp_path):
    (tmp_path / "p.py").touch()
    tests = with_image(tmp_path, {"type": "is-json"})
    draft = draft_of("openai:gpt-4o", prompts=["file://p.py:make"], tests=tests)
    assert any("in base64" in note.problem for note in draft.notes)


def test_webp_is_an_image_on_any_machine(draft_of, tmp_path, monkeypatch):
    monkeypatch.setattr("mimetypes.guess_type", lambda path: (None, None))
    draft = draft_of("echo", tests=with_image(tmp_path, {"type": "is-json"}, "a.webp"))
    assert draft.keys["dataset"][0]["input"]["q"].startswith("data:image/webp;base64,")


@pytest.mark.parametrize(
    ("cell", "losses"),
    [
        ("bertscore(0.8):a", 1),
        ("rouge:a", 1),
        ("is-yaml", 1),
        ("skill-used:sums", 1),
        ("trajectory:tool-used:search", 1),
        ("not-is-yaml:a", 1),
        ("contians:a", 1),
        ("answer: 4", 0),
        ("git-lfs://a", 0),
        ("equals:follow-up: none", 0),
    ],
)
def test_an_unknown_type_in_a_cell_is_lost(draft_of, tmp_path, cell, losses):
    (tmp_path / "t.csv").write_text(f"q,__expected\na,{cell}\n")
    assert len(draft_of("echo", tests="file://t.csv").losses) == losses


def test_a_cell_that_could_be_a_type_or_a_text_is_noted(draft_of, tmp_path):
    (tmp_path / "t.csv").write_text("q,__expected\na,sentiment:positive\n")
    (note,) = draft_of("echo", tests="file://t.csv").notes
    assert '"sentiment:" is no known type' in note.problem


KEY = "made-up-key-0123456789"


@pytest.mark.parametrize(
    "provider",
    [
        service(body={"q": "{{prompt}}", "auth": {"api_key": KEY}}),
        service(body={"q": "{{prompt}}", "sources": [{"auth": {"api_key": KEY}}]}),
        {"id": "openai:m", "config": {"passthrough": {"extra_body": {"api_key": KEY}}}},
        {"id": "openai:m", "config": {"apiBaseUrl": f"{URL}?api-key={KEY}"}},
    ],
)
def test_a_key_deep_in_the_settings_is_not_copied(draft_of, provider):
    draft = draft_of(provider)
    assert draft.losses
    assert KEY not in repr(draft)


@pytest.mark.parametrize(
    "provider",
    [
        service(body={"q": "{{prompt}}", "filters": [{"key": "city", "value": "Oslo"}]}),
        {"id": "openai:m", "config": {"passthrough": {"extra_body": {"stop_token": "</s>"}}}},
        {"id": "openai:m", "config": {"apiBaseUrl": f"{URL}?api-version=1"}},
    ],
)
def test_a_setting_that_is_only_named_like_a_key_is_kept(draft_of, provider):
    assert not draft_of(provider).losses
