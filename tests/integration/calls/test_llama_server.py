"""Against llama.cpp and SmolLM2-360M. These check the form of what comes back, never its wit."""

import json
import shutil

import pytest
from llama import CONTEXT_TOKENS, LlamaServer, needs_llama

pytestmark = [needs_llama, pytest.mark.usefixtures("quick_retries", "no_keys")]

ANY_TEXT = [{"type": "regex", "pattern": r"\S"}]
QUESTION = [{"id": "france", "input": "What is the capital of France?"}]


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    server = LlamaServer(tmp_path_factory.mktemp("llama"))
    yield server
    server.kill()


@pytest.fixture
def no_keys(own_environment, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    monkeypatch.delenv("ANTHROPIC_API_KEY")


def prompt(model, **keys):
    return {"kind": "prompt", "model": model, "prompt": "{{ input }}", **keys}


def test_a_plain_reply_is_counted_and_replays(project, llama):
    project.suite(target=prompt(llama.model()), dataset=QUESTION, graders=ANY_TEXT)
    run = project.run()
    assert (run.outcomes, run.trial["gaps"]) == ({"passed": 1}, [])
    assert run.output["usage"]["tokens_in"] > 0
    assert 0 < run.output["usage"]["tokens_out"] <= 16
    assert project.run("--eval-cache=only").output == run.output


def test_a_reply_at_the_token_limit_says_so(project, llama):
    model = llama.model(max_tokens=2, extra_body={"ignore_eos": True})
    project.suite(target=prompt(model), dataset=QUESTION, graders=ANY_TEXT)
    assert project.run().trial["warnings"] == ["the reply was cut off at the token limit"]


def test_the_server_enforces_a_schema(project, llama):
    schema = {
        "type": "object",
        "properties": {"city": {"type": "string", "enum": ["Lima", "Oslo"]}},
        "required": ["city"],
        "additionalProperties": False,
    }
    # The prompt pulls the other way, so only the server's grammar can make the answer fit.
    dataset = [{"input": "Write a poem about cats. Use no JSON."}]
    target = prompt(llama.model(max_tokens=40), output_schema=schema)
    project.suite(target=target, dataset=dataset, graders=[{"type": "schema", "schema": schema}])
    run = project.run()
    assert run.outcomes == {"passed": 1}
    assert run.output["payload"] in ({"city": "Lima"}, {"city": "Oslo"})


def test_a_judge_gives_a_verdict_and_a_reason(project, llama):
    grader = {"type": "rubric", "rubric": "It names a city.", "judge": llama.model(max_tokens=150)}
    grade = project.grade(grader, "Paris.")
    assert grade["outcome"] in ("passed", "failed"), grade["reason"]
    assert grade["reason"]


def test_a_judge_that_is_cut_off_gives_none(project, llama):
    grader = {"type": "rubric", "rubric": "It names a city.", "judge": llama.model(max_tokens=3)}
    grade = project.grade(grader, "Paris.")
    assert grade["outcome"] == "error"
    assert "cut off at the token limit" in grade["reason"]


def test_a_prompt_over_the_context_size_errs_alone(project, llama):
    dataset = [{"id": "long", "input": "word " * 2 * CONTEXT_TOKENS}, *QUESTION]
    project.suite(target=prompt(llama.model()), dataset=dataset, graders=ANY_TEXT)
    run = project.run()
    assert [trial["outcome"] for trial in run.trials] == ["error", "passed"]
    assert "context size" in run.trials[0]["reason"]
    assert "tries" not in run.trials[0]["reason"]


def test_a_server_killed_in_mid_reply_gives_errors_and_a_rerun_goes_on(project, llama):
    short = llama.model(max_tokens=4)
    project.suite("a", target=prompt(short), dataset=QUESTION, graders=ANY_TEXT)
    assert project.run().outcomes == {"passed": 1}
    # A text that broke off would pass this grader.
    graders = [{"type": "contains", "value": "no such words", "negate": True}]
    long = llama.model(max_tokens=40, extra_body={"ignore_eos": True})
    dataset = [{"input": "Count to 100."}, {"input": "Count to 200."}]
    defaults = {"concurrency": 1, "retries": 2}
    project.suite("b", target=prompt(long), dataset=dataset, graders=graders, defaults=defaults)
    with llama.killed_when(llama.is_generating):
        run = project.run()
    assert (run.status, run.outcomes) == (1, {"passed": 1, "errors": 2})
    assert f"nothing answers at {llama.url}" in run.words
    rerun = project.run()
    assert rerun.outcomes == {"passed": 3}
    assert [trial["replayed"] for trial in rerun.trials] == [True, False, False]


def streaming_app(project, llama, tokens):
    project.write(
        "app.py",
        f"""
        import json, pathlib
        from openai import OpenAI

        def answer(input):
            client = OpenAI(base_url="{llama.url}", api_key="none", max_retries=0)
            stream = client.chat.completions.create(
                model="smollm2",
                messages=[{{"role": "user", "content": input}}],
                max_tokens={tokens},
                stream=True,
                stream_options={{"include_usage": True}},
                extra_body={{"ignore_eos": True}},
            )
            pieces = []
            try:
                for chunk in stream:
                    pieces += [each.delta.content for each in chunk.choices if each.delta.content]
                    pathlib.Path("pieces.json").write_text(json.dumps(pieces))
            except Exception:
                pass  # like many apps, it shows what it has got so far
            return "Said: " + "".join(pieces)
        """,
    )
    target = {"kind": "python", "call": "app.py:answer", "capture": True}
    project.suite(target=target, dataset=QUESTION, graders=ANY_TEXT)
    return project.path / "pieces.json"


def test_a_captured_stream_replays_piece_by_piece_with_the_server_gone(project, llama):
    pieces_file = streaming_app(project, llama, tokens=8)
    live = project.run("--eval-record")
    assert (live.outcomes, live.trial["gaps"]) == ({"passed": 1}, [])
    assert live.output["usage"]["tokens_out"] == 8
    pieces = json.loads(pieces_file.read_text())
    assert len(pieces) > 1
    pieces_file.unlink()
    shutil.rmtree(project.path / ".stageflow")
    llama.kill()
    try:
        replayed = project.run("--eval-cache=only")
    finally:
        llama.start()
    assert replayed.outcomes == {"passed": 1}
    assert json.loads(pieces_file.read_text()) == pieces


def test_a_captured_stream_that_the_kill_cuts_is_not_green_or_stored(project, llama):
    pieces_file = streaming_app(project, llama, tokens=500)
    with llama.killed_when(pieces_file.exists):
        run = project.run("--eval-record")
    assert "every call of smollm2 failed" in run.trial["reason"]
    assert project.run("--eval-cache=only").outcomes == {"errors": 1}
