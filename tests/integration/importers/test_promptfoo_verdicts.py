"""The same output gets the same verdict, and a model the same request, here and in promptfoo."""

import json
import os
import shutil
import subprocess

import pytest
from loopback import ANTHROPIC_KEY, OPENAI_KEY
from promptfoo_pairs import IN_PROCESS, WITH_NODE, has, write_pairs

PROMPTFOO = os.environ.get("STAGEFLOW_TEST_PROMPTFOO")
OFFLINE = ("TELEMETRY", "UPDATE", "SHARING", "REMOTE_GENERATION", "REDTEAM_REMOTE_GENERATION")
needs_promptfoo = pytest.mark.skipif(
    not PROMPTFOO, reason="STAGEFLOW_TEST_PROMPTFOO does not name the program"
)
IMAGE = b"\x89PNG\r\n\x1a\n" + bytes(40)
PROVIDERS = [
    ("openai:chat:gpt-4o-mini", {}),
    ("openai:chat:gpt-4o", {"temperature": 0.5, "max_tokens": 20, "top_p": 0.9, "seed": 1}),
    ("openai:chat:gpt-4.1", {"omitDefaults": True, "stop": ["."]}),
    ("openai:chat:gpt-4.1-mini", {"max_completion_tokens": 30, "reasoning_effort": "low"}),
    ("openai:chat:o3-mini", {"temperature": 0.5, "max_tokens": 20, "reasoning_effort": "low"}),
    ("openai:chat:gpt-5-mini", {"max_completion_tokens": 30}),
    ("openai:responses:gpt-4.1-nano", {}),
    ("anthropic:messages:claude-haiku-4-5", {}),
    ("anthropic:messages:claude-sonnet-4-5", {"top_p": 0.9}),
    (
        "anthropic:messages:claude-opus-4-1",
        {"thinking": {"type": "enabled", "budget_tokens": 1024}},
    ),
]


def our_verdicts(project):
    imported = project.command("import", "promptfoo", "promptfooconfig.yaml")
    assert imported.status == 0, imported.text
    run = project.run("--tb=no")
    assert not [trial for trial in run.trials if trial["outcome"] == "error"]
    return {trial["title"]: trial["outcome"] == "passed" for trial in run.trials}


def test_assertions_keep_their_verdicts(project):
    verdicts = write_pairs(project, IN_PROCESS)
    assert our_verdicts(project) == verdicts


@pytest.mark.skipif(not shutil.which("node"), reason="Node.js is not installed")
def test_javascript_that_needs_node_keeps_its_verdicts(project):
    verdicts = write_pairs(project, WITH_NODE)
    assert our_verdicts(project) == verdicts


def their_verdicts(project, refusing_url):
    environment = {f"PROMPTFOO_DISABLE_{name}": "1" for name in OFFLINE} | {
        "PATH": os.environ["PATH"],
        "HOME": os.environ["HOME"],
        "OPENAI_API_KEY": OPENAI_KEY,
        "ANTHROPIC_API_KEY": ANTHROPIC_KEY,
        "NO_PROXY": "127.0.0.1",
        "PROMPTFOO_CONFIG_DIR": str(project.path / ".promptfoo"),
        # With telemetry off it still reports that once, so it gets a proxy that leads nowhere.
        "HTTP_PROXY": refusing_url,
        "HTTPS_PROXY": refusing_url,
    }
    flags = ["--no-cache", "--no-share", "--no-table", "--no-progress-bar", "--output=theirs.json"]
    ended = subprocess.run(
        [PROMPTFOO, "eval", *flags], env=environment, capture_output=True, text=True, timeout=600
    )
    assert (project.path / "theirs.json").exists(), ended.stdout + ended.stderr
    results = json.loads((project.path / "theirs.json").read_text())["results"]["results"]
    return {result["testCase"]["description"]: result["success"] for result in results}


@needs_promptfoo
def test_promptfoo_itself_gives_those_verdicts(project, refusing_url):
    verdicts = write_pairs(project, IN_PROCESS + WITH_NODE)
    assert their_verdicts(project, refusing_url) == verdicts
    assert our_verdicts(project) == verdicts


def plainly(data):
    """A request without the differences that mean nothing to a model."""
    if isinstance(data, list):
        if len(data) == 1 and isinstance(data[0], dict) and "text" in data[0]:
            return data[0]["text"]
        return [plainly(item) for item in data]
    if not isinstance(data, dict):
        return data
    kept = {key: plainly(value) for key, value in data.items() if value is not None}
    if kept.get("stream") is False:
        del kept["stream"]
    if kept.get("type") == "message":
        del kept["type"]
    if isinstance(kept.get("input"), str):
        kept["input"] = [{"role": "user", "content": kept["input"]}]
    if kept.get("text") == {"format": {"type": "text"}}:
        del kept["text"]
    return kept


def requests_to(server):
    calls = [{"path": call.path.partition("?")[0], **plainly(call.body)} for call in server.calls]
    server.calls.clear()
    return sorted(calls, key=lambda call: (call["model"], str(call.get("messages"))))


@needs_promptfoo
@pytest.mark.parametrize("has_image", [False, True])
def test_promptfoo_itself_sends_those_requests(project, server, refusing_url, has_image):
    server.says("Lima")
    providers = []
    for name, settings in PROVIDERS[:1] if has_image else PROVIDERS:
        address = server.url + ("/v1" if name.startswith("openai") else "")
        providers.append({"id": name, "config": {"apiBaseUrl": address, **settings}})
    prompt = "Name the capital of {{country}}."
    variables = {"country": "Peru"}
    if has_image:
        project.write("map.png", IMAGE)
        variables["map"] = "file://map.png"
        picture = {"type": "image_url", "image_url": {"url": "{{map}}"}}
        parts = [{"type": "text", "text": prompt}, picture]
        chat = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": parts}]
        project.write("chat.json", json.dumps(chat))
        prompt = "file://chat.json"
    test = {"description": "a", "vars": variables, "assert": [has("Lima")]}
    project.write(
        "promptfooconfig.yaml", {"prompts": [prompt], "providers": providers, "tests": [test]}
    )
    assert their_verdicts(project, refusing_url) == {"a": True}
    theirs = requests_to(server)
    assert len(theirs) == len(providers)
    assert our_verdicts(project) == {"a": True}
    assert requests_to(server) == theirs


@needs_promptfoo
def test_promptfoo_itself_finds_the_same_texts_similar(project, server, refusing_url):
    def vectors(call):
        texts = call.body["input"]
        texts = [texts] if isinstance(texts, str) else texts
        return [[int(word in text) for word in ("sorry", "away", "hello")] for text in texts]

    server.answer = vectors
    provider = {"id": "openai:embedding:own", "config": {"apiBaseUrl": f"{server.url}/v1"}}
    tests = [
        {
            "description": f"{kind} {reply}",
            "vars": {"reply": reply},
            "assert": [{"type": kind, "value": ["sorry", "away"], "provider": provider}],
        }
        for kind in ("similar", "not-similar")
        for reply in ("so sorry", "go away", "hello")
    ]
    config = {"prompts": ["{{reply}}"], "providers": ["echo"], "tests": tests}
    project.write("promptfooconfig.yaml", config)
    theirs = their_verdicts(project, refusing_url)
    assert list(theirs.values()).count(True) == 3
    assert our_verdicts(project) == theirs
    assert {call.body["model"] for call in server.calls} == {"own"}
