"""What a `python` target's function is given, and what it may give back."""

import json

import pytest
from loopback import Raw

WEATHER = [{"id": "a", "question": "Rain?", "city": "Graz"}, {"id": "b", "question": "Sun?"}]


def function(folder, source, *, target=None, **keys):
    folder.write("app.py", source)
    folder.suite(target={"kind": "python", "call": "app.py:answer", **(target or {})}, **keys)
    return folder


def replies(run):
    return [trial["output"]["final_reply"] for trial in run.trials]


def test_keys_fill_parameters_unless_a_fixture_has_the_name(project):
    project.write("conftest.py", "import pytest\n@pytest.fixture\ndef unit(): return 'mm'")
    source = "def answer(question, /, unit, city='Linz'): return f'{question} {city} {unit}'"
    run = function(project, source, dataset=[WEATHER[0] | {"unit": "in"}, WEATHER[1]]).run()
    assert replies(run) == ["Rain? Graz mm", "Sun? Linz mm"]
    assert '"unit" gets the fixture' in run.words


def test_a_function_that_takes_the_input_whole_keeps_its_defaults(project):
    run = function(project, "def answer(input, city='Linz'): return city", dataset=WEATHER).run()
    assert replies(run) == ["Linz", "Linz"]


def test_a_case_that_lacks_a_key_is_refused_with_its_line(project):
    project.write("cases.jsonl", "\n".join(map(json.dumps, WEATHER)))
    run = function(project, "def answer(question, city): ...", dataset="cases.jsonl").run()
    assert (run.status, 'cases.jsonl:2: the function takes "city"' in run.words) == (2, True)


def test_variants_differ_in_args_and_each_call_gets_a_copy(project):
    source = "def answer(input, seen, k=1): seen.append(k); return f'question {seen}'"
    variants = {"base": {}, "more": {"args": {"k": 5}}, "default": {"args": {"k": None}}}
    target = {"args": {"seen": [], "k": 3}}
    function(project, source, target=target, variants=variants, defaults={"repeats": 2})
    assert replies(project.run()) == [f"question [{k}]" for k in (3, 3, 5, 5, 1, 1)]


def test_an_unknown_name_in_args_is_refused(bench):
    function(bench, "def answer(input, top_k=1): ...", target={"args": {"topk": 2}})
    assert 'did you mean "top_k"?' in bench.mistake()


OWN = """
from types import SimpleNamespace as Own
class Result:
    def __init__(self): self.id, self.inner = "a-long-identifier", Own(text="ab")
    @property
    def said(self): return "ab"
async def pieces():
    yield "a"
    yield "b"
"""


@pytest.mark.parametrize(
    ("source", "path"),
    [
        ("def answer(): yield 'a'; yield None; yield 'b'", None),
        ("def answer(): yield b'a'; yield b'b'", None),
        ("answer = pieces", None),
        ("def answer(): return pieces()", None),
        ("async def answer(): return (piece for piece in 'ab')", None),
        ("def answer(): yield {'step': 1}; yield Own(delta='a'); yield {'delta': 'b'}", "delta"),
        ("def answer(): return Result()", "said"),
        ("def answer(): return Result(), 200", "[0].inner.text"),
        (
            "from langchain_core.messages import AIMessageChunk\n"
            "def answer(): yield from map(AIMessageChunk, 'ab')",
            None,
        ),
    ],
)
def test_streams_and_objects_give_their_text(bench, source, path):
    assert replies(function(bench, OWN + source, target={"reply_path": path}).run()) == ["ab"]


@pytest.mark.parametrize(
    ("source", "path", "message"),
    [
        ("def answer(): return Result()", None, 'set reply_path; "inner.text" would fit'),
        ("def answer(): return Result()", "txt", 'correct reply_path; "inner.text" would fit'),
        ("def answer(): yield Own(delta='a')", None, '"delta" would fit'),
        ("def answer(): yield 'question'; raise OSError('cut')", None, "OSError: cut"),
        ("def answer(): yield {'t': 'question'}; yield {'error': 'cut'}", "t", "reported an error"),
        ("def answer(): yield from ()", None, "no answer"),
    ],
)
def test_what_is_no_whole_answer_is_an_error(bench, source, path, message):
    function(bench, OWN + source, target={"reply_path": path})
    trial = bench.run().trial
    assert trial["outcome"] == "error"
    assert message in trial["reason"]


def test_a_stream_that_never_ends_runs_out_of_time(bench):
    function(bench, "async def answer():\n  while True: yield 'a'", defaults={"timeout_ms": 300})
    trial = bench.run().trial
    assert trial["outcome"] == "error"
    assert "in 0.3 s" in trial["reason"]


def test_a_path_that_leaves_out_calls_cannot_pass_a_ban(bench):
    source = OWN + "def answer(): return Own(text='ok', tool_calls=[Own(name='refund', args={})])"
    graders = [{"type": "tool_calls", "must_not_call": ["refund"]}]
    run = function(bench, source, target={"reply_path": "text"}, graders=graders).run()
    assert run.trial["outcome"] == "error"


@pytest.mark.parametrize(("kept", "outcome"), [(3, "passed"), (2, "error")])
def test_the_openai_packages_stream(bench, server, kept, outcome):
    call = {"index": 0, "id": "1", "function": {"name": "look", "arguments": "{}"}}
    choices = [{"delta": {"content": "ques"}}, {"delta": {"content": "tion", "tool_calls": [call]}}]
    choices.append({"delta": {}, "finish_reason": "tool_calls"})
    body = "".join(f"data: {json.dumps({'choices': [each]})}\n\n" for each in choices[:kept])
    server.answer = lambda call: Raw(body.encode(), "text/event-stream")
    source = f"""
        from openai import OpenAI
        chat = OpenAI(base_url="{server.url}/v1").chat
        def answer(messages):
            return chat.completions.create(model="m", messages=messages, stream=True)
        """
    graders = [
        {"type": "contains", "value": "question"},
        {"type": "tool_calls", "must_call": "look"},
    ]
    assert function(bench, source, graders=graders).run().trial["outcome"] == outcome
