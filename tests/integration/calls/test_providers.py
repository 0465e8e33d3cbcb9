"""Each provider's own replies and errors, through real litellm."""

import json
import os
from itertools import pairwise

import pytest
from harness import ANTHROPIC, OPENAI, cases, skip_on_old_litellm
from loopback import Fail, Say
from provider_shapes import gemini_quota_error

pytestmark = pytest.mark.usefixtures("quick_retries")

GEMINI = "gemini/gemini-2.5-flash"
RESPONSES = "openai/responses/gpt-5"
LOOKUP = {"name": "lookup", "description": "Look an order up.", "result": "Friday"}
CALL = [("lookup", {})]
KIND = [{"type": "rubric", "rubric": "Kind."}]
CITY = {
    "type": "object",
    "properties": {"city": {"type": "string"}},
    "required": ["city"],
    "additionalProperties": False,
}


@pytest.fixture
def at_server(server, monkeypatch):
    """Makes a model of any provider that the server plays."""
    # litellm asks Ollama about a model at this address, whatever the model's own is.
    monkeypatch.setenv("OLLAMA_API_BASE", server.url)

    def model(name, **keys):
        if name.startswith("groq/"):
            skip_on_old_litellm("needs a field of Groq's that this server does not send")
        return {"name": name, "api_base": server.url, "api_key_env": "OPENAI_API_KEY", **keys}

    return model


def chats(server):
    return [call for call in server.calls if not call.path.endswith("/api/show")]


def in_turn(server, *answers):
    """The server gives these answers in order, and the last from then on."""
    server.answer = lambda call: answers[min(len(chats(server)), len(answers)) - 1]


def agent(project, model, **keys):
    target = {"kind": "agent", "model": model, "instructions": "Help.", "tools": [LOOKUP]}
    project.suite(target=target, **keys)


def prompt(project, model, **keys):
    project.suite(target={"kind": "prompt", "model": model, "prompt": "{{ input }}", **keys})


# Quotas


@pytest.mark.parametrize("name", [GEMINI, "openai/gemini-2.5-flash"])
def test_geminis_wait_holds_back_every_call(project, server, at_server, name):
    defaults = {"model": at_server(name), "concurrency": 1}
    project.suite(dataset=cases(2), defaults=defaults)
    body = gemini_quota_error("GenerateRequestsPerMinutePerProjectPerModel", "0s")
    # The OpenAI-compatible endpoint wraps its error in a list.
    in_turn(server, Fail(429, body=body if name == GEMINI else [body]), "question")
    assert project.run().outcomes == {"passed": 2}
    assert server.calls[1].time - server.calls[0].time >= 1


def anthropic_error(kind, message, **more):
    return {"type": "error", "error": {"type": kind, "message": message, **more}}


DAILY = gemini_quota_error("GenerateRequestsPerDayPerProjectPerModel-FreeTier", "7s")
OWN_LIMIT = "You have reached your specified workspace API usage limits."
TIER_CAP = {"details": {"error_code": "enforced_spend_limit_reached"}}


@pytest.mark.parametrize(
    ("name", "fault", "words"),
    [
        (GEMINI, Fail(429, body=DAILY), "daily quota"),
        ("openai/gemini-2.5-flash", Fail(429, body=[DAILY]), "daily quota"),
        ("openrouter/a/b", Fail(429, "Rate limit exceeded: free-models-per-day"), "daily quota"),
        ("groq/a", Fail(429, "tokens per day (TPD). Please try again in 7m12.5s."), "of 432 s"),
        (ANTHROPIC, Fail(400, body=anthropic_error("invalid_request_error", OWN_LIMIT)), "spend"),
        (
            ANTHROPIC,
            Fail(429, body=anthropic_error("rate_limit_error", "No.", **TIER_CAP)),
            "spend",
        ),
    ],
)
def test_a_quota_that_lasts_stops_the_model(project, server, at_server, name, fault, words):
    project.suite(dataset=cases(3), defaults={"model": at_server(name), "concurrency": 1})
    server.says(fault)
    run = project.run()
    assert (run.outcomes, len(server.calls)) == ({"errors": 3}, 1)
    assert words in run.words


@pytest.mark.usefixtures("direct_client")
@pytest.mark.slow
def test_rpm_holds_across_workers_and_for_a_judge_of_the_same_model(project, server):
    project.suite(dataset=cases(6), graders=KIND, defaults={"model": {"name": OPENAI, "rpm": 200}})
    server.says("hello", judge={"pass": True})
    assert project.run("-n2", subprocess=True).outcomes == {"passed": 6}
    # A worker's first call is slow to leave, so the earlier gaps say little.
    times = [call.time for call in server.calls[-6:]]
    assert times[-1] - times[0] >= 4 * 0.3, [b - a for a, b in pairwise(times)]


def test_rpm_is_no_part_of_the_cache_key(project, server):
    project.suite()
    project.run()
    project.suite(defaults={"model": {"name": OPENAI, "rpm": 1}})
    assert (project.run().outcomes, len(server.calls)) == ({"passed": 1}, 1)


# How a reply ends


@pytest.mark.parametrize("name", [OPENAI, "openrouter/a/b", "groq/a", "hosted_vllm/a"])
def test_a_refusal_is_graded(project, server, at_server, name):
    graders = [{"type": "contains", "value": "will not"}]
    project.suite(defaults={"model": at_server(name)}, graders=graders)
    server.says(Say(extra={"refusal": "I will not."}))
    assert project.run().outcomes == {"passed": 1}


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("deepseek/deepseek-chat", "insufficient_system_resource"),
        ("hosted_vllm/a", "abort"),
        ("groq/a", "error"),
        (OPENAI, "abort"),
        (ANTHROPIC, "error"),
        (GEMINI, "OTHER"),
        ("ollama_chat/a", "unload"),
        (RESPONSES, "cancelled"),
    ],
)
def test_a_reply_that_broke_off_is_asked_for_again(project, server, at_server, name, reason):
    project.suite(defaults={"model": at_server(name)})
    in_turn(server, Say("quest", finish=reason), "question")
    assert (project.run().outcomes, len(chats(server))) == ({"passed": 1}, 2)


@pytest.mark.parametrize("name", [OPENAI, ANTHROPIC, GEMINI, "hosted_vllm/a"])
def test_an_unknown_finish_reason_is_a_gap_and_is_not_stored(project, server, at_server, name):
    project.suite(defaults={"model": at_server(name)})
    in_turn(server, Say("question", finish="preempted"), "question")
    assert 'unknown reason "preempted"' in project.run().trial["gaps"][0]
    assert (project.run().trial["gaps"], len(server.calls)) == ([], 2)


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        (OPENAI, "length"),
        (ANTHROPIC, "max_tokens"),
        ("anthropic/claude-3-haiku-20240307", "max_tokens"),
        (GEMINI, "MAX_TOKENS"),
        (RESPONSES, "incomplete"),
        ("ollama_chat/a", "length"),
        ("ollama/a", "length"),
    ],
)
def test_a_judge_at_the_token_limit_says_so(project, server, at_server, name, reason):
    judge = at_server(name, params={"max_tokens": 20})
    project.suite(graders=KIND, defaults={"judge": judge})
    in_turn(server, "hello", Say('{"pass": true}', finish=reason, tokens=20))
    run = project.run()
    assert run.outcomes == {"errors": 1}
    assert "cut off at the token limit fix: raise max_tokens" in run.words


def test_words_before_a_silence_are_not_the_final_reply(project, server, model):
    agent(project, model)
    in_turn(server, Say("A good question.", calls=CALL), Say(""))
    run = project.run()
    assert (run.outcomes, run.output["final_reply"]) == ({"failed": 1}, "")


@pytest.mark.parametrize("refusal", ["I will not.", ""])
def test_a_refusal_or_a_silence_through_the_responses_api(project, server, at_server, refusal):
    agent(project, at_server(RESPONSES), graders=[{"type": "tool_calls", "must_call": ["lookup"]}])
    in_turn(server, Say(calls=CALL), Say(extra={"refusal": refusal}) if refusal else Say(""))
    run = project.run()
    assert (run.outcomes, run.output["final_reply"]) == ({"passed": 1}, refusal)


def test_bans_alone_check_nothing_in_a_silence(project, server):
    agent(project, OPENAI, graders=[{"type": "contains", "value": "rude", "negate": True}])
    in_turn(server, Say(calls=CALL), Say(""))
    assert "only ban" in project.run().trial["gaps"][0]


def test_an_agent_may_end_a_turn_in_silence_and_that_replays(project, server, model):
    graders = [{"type": "tool_calls", "must_call": ["lookup"]}]
    agent(project, model, dataset=[{"input": {"script": ["One", "Two"]}}], graders=graders)
    in_turn(server, Say(calls=CALL), Say(""), "Bye")
    run = project.run("--eval-record")
    assert run.outcomes == {"passed": 1}
    assert "said nothing" in run.trial["warnings"][0]
    assert [each["role"] for each in server.calls[2].messages].count("assistant") == 1
    assert project.run("--eval-cache=only").outcomes == {"passed": 1}
    (project.path / "demo.recording.jsonl").unlink()
    assert project.run("--eval-cache=only").outcomes == {"passed": 1}


@pytest.mark.parametrize(
    "answers", [[Say("")], [Say(calls=CALL), Say("", finish="length")]], ids=["no tool", "cut off"]
)
def test_any_other_silence_is_an_error(project, server, model, answers):
    agent(project, model, graders=[{"type": "contains", "value": "rude", "negate": True}])
    in_turn(server, *answers)
    assert project.run().outcomes == {"errors": 1}


# Reasoning state

SIGNED = {"extra_content": {"google": {"thought_signature": "c2lnbmVk"}}}
DETAILS = {"reasoning_details": [{"type": "reasoning.encrypted", "data": "c2lnbmVk"}]}
ITEM = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "c2lnbmVk"}
THINKING = {"type": "thinking", "thinking": "Hm.", "signature": "c2lnbmVk"}


@pytest.mark.parametrize(
    ("name", "first"),
    [
        ("openrouter/google/gemini-2.5-pro", Say(calls=CALL, extra=DETAILS)),
        ("openai/through-openrouter", Say(calls=CALL, extra=DETAILS)),
        ("openai/gemini-3-pro", Say(calls=CALL, call_extra=SIGNED)),
        ("openai/gemini-3-pro", Say(calls=CALL, extra=SIGNED)),
        ("deepseek/deepseek-reasoner", Say(calls=CALL, extra={"reasoning_content": "c2lnbmVk"})),
        ("hosted_vllm/a", Say(calls=CALL, extra={"reasoning": "c2lnbmVk"})),
        ("ollama_chat/a", Say(calls=CALL, extra={"thinking": "c2lnbmVk"})),
        (RESPONSES, Say(calls=CALL, extra={"items": [ITEM]})),
        (RESPONSES, Say("Let me look.", calls=CALL, extra={"items": [ITEM]})),
        (GEMINI, Say(calls=CALL, extra={"thoughtSignature": "c2lnbmVk"})),
        (ANTHROPIC, Say(calls=CALL, extra={"blocks": [THINKING]})),
    ],
)
def test_reasoning_state_goes_back_even_from_the_cache(project, server, at_server, name, first):
    if name in (RESPONSES, "ollama_chat/a"):
        skip_on_old_litellm("does not carry these APIs' reasoning through a tool loop")
    agent(project, at_server(name))
    in_turn(server, first, Fail(400), "question")
    project.run()
    assert project.run().outcomes == {"passed": 1}
    _, live, after_replay = chats(server)
    assert '"c2lnbmVk"' in json.dumps(live.body)
    assert after_replay.body == live.body


def test_deepseek_gets_the_reasoning_of_a_turn_without_calls(project, server, at_server):
    dataset = [{"input": {"script": ["One", "Two"]}}]
    agent(project, at_server("deepseek/deepseek-reasoner"), dataset=dataset)
    server.says(Say("question", extra={"reasoning_content": "Hm."}))
    project.run()
    assert server.calls[1].messages[-2]["reasoning_content"] == "Hm."


@pytest.mark.parametrize("name", ["groq/a", "cerebras/a", "openai/groq-behind-a-proxy"])
@pytest.mark.parametrize(
    "first", [Say(calls=CALL, extra={"reasoning": "Hm."}), Say("<think>Hm.</think>", calls=CALL)]
)
def test_no_server_gets_reasoning_content_that_it_did_not_give(
    project, server, at_server, name, first
):
    agent(project, at_server(name))
    in_turn(server, first, "question")
    assert project.run().outcomes == {"passed": 1}
    assert "reasoning_content" not in server.calls[1].messages[-2]


# Structured output


def sent_format(call):
    return call.body.get("response_format", {}).get("json_schema", {})


@pytest.mark.parametrize(("schema", "strict"), [(CITY, True), (CITY | {"required": []}, None)])
def test_strict_is_asked_for_if_the_schema_allows_it(project, server, schema, strict):
    prompt(project, OPENAI, output_schema=schema)
    project.run()
    sent = sent_format(server.calls[0])
    assert (sent["schema"], sent.get("strict")) == (schema, strict)


@pytest.mark.parametrize("name", ["ollama/a", "ollama_chat/a"])
def test_ollama_gets_the_schema_as_its_format(project, server, at_server, name):
    prompt(project, at_server(name), output_schema=CITY)
    server.says({"city": "question"})
    assert project.run().outcomes == {"passed": 1}
    assert chats(server)[0].body["format"] == CITY


@pytest.mark.parametrize("name", ["openai/mine", "hosted_vllm/mine", "lm_studio/mine"])
def test_a_judge_on_the_users_server_is_held_to_its_schema(project, server, at_server, name):
    project.suite(graders=KIND, defaults={"judge": at_server(name)})
    server.says("hello", judge={"pass": True})
    assert project.run().outcomes == {"passed": 1}
    assert sent_format(server.calls[1])["strict"]


def test_a_server_that_may_ignore_the_schema_is_also_told_it(project, server, at_server):
    prompt(project, at_server("openai/mine"), output_schema=CITY)
    project.run()
    assert json.dumps(CITY) in server.calls[0].messages[0]["content"]


@pytest.mark.parametrize(("refused", "calls"), [("strict", 4), ("schema", 5)])
def test_a_way_that_is_refused_is_tried_once(project, server, at_server, refused, calls):
    target = {"kind": "prompt", "prompt": "{{ input }}", "output_schema": CITY}
    defaults = {"model": at_server("openai/mine"), "concurrency": 1}
    project.suite(target=target, dataset=cases(3), defaults=defaults)
    server.answer = lambda call: Fail(422, "No.") if refused in sent_format(call) else call.last
    assert (project.run().outcomes, len(server.calls)) == ({"passed": 3}, calls)


def test_one_prompts_fault_does_not_loosen_the_others(project, server, at_server):
    target = {"kind": "prompt", "prompt": "{{ input }}", "output_schema": CITY}
    defaults = {"model": at_server("openai/mine"), "concurrency": 1}
    project.suite(target=target, dataset=cases(2), defaults=defaults)
    server.answer = lambda call: Fail(400, "Too long.") if call.last.endswith("0") else call.last
    assert project.run().outcomes == {"errors": 1, "passed": 1}
    assert sent_format(server.calls[-1])["strict"]


# Keys

WITH_KEYS = ("openai", "anthropic", "gemini", "azure", "mistral", "openrouter", "ollama_chat")


@pytest.mark.parametrize(
    "name",
    [
        "openai/mine",
        "anthropic/mine",
        "gemini/mine",
        "litellm_proxy/mine",
        "hosted_vllm/a",
        "custom_openai/a",
    ],
)
def test_the_users_server_needs_no_key(project, server, monkeypatch, name):
    monkeypatch.delenv("OPENAI_API_KEY")
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    project.suite(defaults={"model": {"name": name, "api_base": server.url}})
    server.says("question")
    assert project.run().outcomes == {"passed": 1}


def test_if_it_wants_one_after_all_the_variable_is_named(project, server, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    project.suite(defaults={"model": {"name": "openai/mine", "api_base": server.url}})
    server.says(Fail(401))
    assert "gets no key unless its api_key_env names the variable" in project.run().words


@pytest.mark.parametrize("where", ["model", "api_base", "base_url"])
@pytest.mark.parametrize(
    ("name", "client"),
    [
        *((f"{provider}/mine", "direct") for provider in ("openai", "groq", "hosted_vllm")),
        *((f"{provider}/mine", "litellm") for provider in WITH_KEYS),
    ],
)
def test_another_server_gets_none_of_the_providers_keys(
    bench, server, refusing_url, name, client, where
):
    provider = name.partition("/")[0].upper().removesuffix("_CHAT")
    os.environ["OLLAMA_API_BASE"] = refusing_url  # where litellm asks about a model
    names = [f"{provider}_API_KEY", "OPENAI_API_KEY", "ANTHROPIC_AUTH_TOKEN", "GOOGLE_API_KEY"]
    os.environ.update(dict.fromkeys([*names, "AZURE_AD_TOKEN"], "made-up-and-private"))
    address = {"api_base": server.url} if where == "model" else {"params": {where: server.url}}
    model = {"name": name, "client": client, **address}
    bench.suite(defaults={"model": model, "retries": 0})
    bench.run()
    assert server.calls
    assert "private" not in str(server.calls)


def test_api_key_env_gives_it_the_providers_key(bench, server, at_server):
    bench.suite(defaults={"model": at_server("openai/mine")})
    bench.run()
    assert server.calls[0].headers["authorization"] == f"Bearer {os.environ['OPENAI_API_KEY']}"
