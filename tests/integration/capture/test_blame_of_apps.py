"""`--eval-blame` on an app whose prompt is in its code."""

import itertools
import json
import re
import sys

import pytest
from apps import CHAT, point_apps_at
from harness import cases

APP = '''
import itertools
CLOCK = itertools.count()
PROMPT = """{first}
Keep to the topic.
{third}
Be brief.
Sign off."""

def answer(input):
    tool = {{"type": "function", "function": {{"name": "look", "description": "{tool}"}}}}
    system = PROMPT + {clock}
    return ask(input, system=system, tools=[tool], temperature={heat}, model="{model}")
'''
OLD = {"first": "Greet.", "third": "Give prices.", "tool": "Looks.", "heat": 0, "model": "gpt-4o"}
NEW = {"first": "Wave.", "third": "Hide prices.", "tool": "Peeks.", "heat": 1.5, "model": "gpt-4.1"}


def edit(project, server, monkeypatch, clock='""', **new):
    point_apps_at(server.url, monkeypatch)
    target = {"kind": "python", "call": "app.py:answer", "capture": True}
    project.suite(target=target, dataset=cases(2), defaults={"repeats": 3})
    project.write("app.py", CHAT + APP.format(clock=clock, **OLD))
    project.run("--eval-save-baseline")
    project.write("app.py", CHAT + APP.format(clock=clock, **NEW | new) + "# edited\n")


def blame(project, server, is_harmed, *flags):
    def answer(call):
        is_first = call.last == "question 0"
        return "no idea" if is_first and is_harmed(json.dumps(call.body)) else call.last

    server.answer = answer
    return project.run("--eval-blame", "--eval-cache=off", *flags).suite["drift"]["blame"]


def test_each_part_of_a_request_can_be_blamed(project, server, monkeypatch):
    edit(project, server, monkeypatch)
    assert (project.path / "demo.baseline-snapshot.json").read_text().count("Give prices.") == 1
    (found,) = blame(project, server, lambda body: "Hide" in body)["edits"]
    line = (project.path / "app.py").read_text().split("\n").index("Hide prices.") + 1
    assert (found["file"], found["line"], found["before"]) == ("app.py", line, "Give prices.")
    keys = {"Peeks": "app.tools.look", "1.5": "app.params.temperature", "4.1": "app.model"}
    for word, key in keys.items():
        edits = blame(project, server, lambda body, word=word: word in body)["edits"]
        assert [each["key"] for each in edits] == [key]
    assert blame(project, server, lambda body: True)["cause"] == "elsewhere"


@pytest.mark.parametrize("third", ["Hide prices.", ""], ids=["changed", "emptied"])
def test_a_prompt_that_differs_in_every_run(project, server, monkeypatch, third):
    edit(project, server, monkeypatch, clock='f"\\nIt is {next(CLOCK)} past."', third=third)
    found = blame(project, server, lambda body: "Give" not in body)
    assert [each["before"] for each in found["edits"]] == ["Give prices."]
    assert blame(project, server, lambda body: True)["cause"] == "unknown"


PROGRAM = """
import json, os, urllib.request
messages = [{"role": "system", "content": "PROMPT"}, {"role": "user", "content": input()}]
body = json.dumps({"model": "gpt-4o", "messages": messages}).encode()
response = urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body)
print(json.load(response)["choices"][0]["message"]["content"])
"""


@pytest.mark.slow
def test_a_programs_prompt_is_blamed_with_its_model_still_replaced(project, server):
    # A module, since a file that `run` names would itself be among the edits.
    run = ["env", f"PYTHONPATH={project.path}", sys.executable, "-BSm", "main"]
    target = {"kind": "command", "run": run, "capture": True}
    project.suite(target=target, dataset=cases(1), defaults={"repeats": 3})
    flag = "--eval-model=openai/gpt-4.1"
    project.write("main.py", PROGRAM.replace("PROMPT", "Give prices."))
    project.run("--eval-save-baseline", flag)
    project.write("main.py", PROGRAM.replace("PROMPT", "Hide prices."))
    (found,) = blame(project, server, lambda body: "Hide" in body, flag)["edits"]
    assert (found["before"], found["after"]) == ("Give prices.", "Hide prices.")
    assert {call.body["model"] for call in server.calls} == {"gpt-4.1"}


def blame_after(project, server, monkeypatch, code, passes, files=(), capture=True):
    """`code` has OLD in the baseline and NEW afterwards. The model is right if `passes(body)`."""
    point_apps_at(server.url, monkeypatch)
    target = {"kind": "python", "call": "app.py:answer", "capture": capture}
    graders = [{"type": "contains", "value": "$5"}]
    project.suite(target=target, dataset=cases(2), graders=graders, defaults={"repeats": 3})
    replies = itertools.count()

    def answer(call):
        verdict = "It is $5" if passes(json.dumps(call.body)) else "No idea"
        return f"{verdict}, says reply number {next(replies)}."

    server.answer = answer
    for name, text in dict(files).items():
        project.write(name, text)
    for side, flag in ((r"\1", "--eval-save-baseline"), (r"\2", "--eval-blame")):
        project.write("app.py", CHAT + re.sub(r"<<(.*?)\|(.*?)>>", side, code) + f"# {flag}\n")
        run = project.run(flag, "--eval-cache=off")
    return run.suite["drift"]


def body_of(statements):
    return "def answer(input):\n" + "".join(f"    {line}\n" for line in statements)


TOOL = (
    '{"type": "function", "function": {"name": "look", "description": "Looks.", "parameters": %s}}'
)
USER = '{"role": "user", "content": input}'
EXAMPLE = '{"role": "user", "content": "Tea?"}, {"role": "assistant", "content": "%s"}, '
EDITS = {
    "app.call2.user": ['return ask("<<Quote|Hide>> the price: " + ask(input) + " Thanks.")'],
    "app.user": ['return ask(f"<<Quote|Hide>> the price of {input}, please.")'],
    "app.call2.params.max_tokens": [
        'return ask(ask(input), system="Sum up.", max_tokens=<<777|9>>)'
    ],
    "app.params.tools.look.function.parameters.title": [
        "return ask(input, tools=[%s])" % (TOOL % '{"title": "<<Quote|Hide>>"}')
    ],
    "app.params.tools": ["return ask(input, <<tools=[%s]|>>)" % (TOOL % '{"title": "Quote"}')],
    "app.assistant": [f"return ask(input, messages=[{EXAMPLE % '<<Quote|Hide>> it.'}{USER}])"],
    "app.params.messages": [f"return ask(input, messages=[<<{EXAMPLE % 'Quote it.'}|>>{USER}])"],
    "app.params.response_format.type": [
        'return ask(input, response_format={"type": "<<Quote|x>>"})'
    ],
    "app.user#2": [
        'first = {"role": "assistant", "content": ask(input)}',
        'again = {"role": "user", "content": "<<Quote|Hide>> the price."}',
        f"return ask(input, messages=[{USER}, first, again])",
    ],
}


@pytest.mark.parametrize("key", EDITS)
def test_an_edit_to_any_part_of_any_call_is_undone(project, server, monkeypatch, key):
    def passes(body):
        return "Quote" in body or '"max_tokens": 777' in body

    drift = blame_after(project, server, monkeypatch, body_of(EDITS[key]), passes)
    assert drift["blame"]["cause"] == "edit"
    (found,) = drift["blame"]["edits"]
    assert found["key"].replace("call2.user#", "user#") == key
    assert len(drift["edits"]) == 1


def test_an_undone_prompt_quotes_this_runs_reply(project, server, monkeypatch):
    code = body_of(EDITS["app.call2.user"])
    blame_after(project, server, monkeypatch, code, lambda body: "Quote" in body)
    quoting = [call.last for call in server.calls if call.last.startswith("Quote")]
    assert len(set(quoting)) == len(quoting) > 6


def test_ignored_text_is_no_edit_and_its_line_is_still_undone(project, server, monkeypatch):
    code = "import time\n" + body_of(
        ['return ask(input, system=f"At T{time.time_ns()}: <<Quote|Hide>>.\\nT{time.time_ns()}")']
    )
    capture = {"ignore": [r"T\d+"]}
    drift = blame_after(project, server, monkeypatch, code, lambda b: "Quote" in b, (), capture)
    assert [edit["after"] for edit in drift["edits"]] == ["At [ignored]: Hide."]
    assert drift["blame"]["cause"] == "edit"
    assert not [call for call in server.calls if "[ignored]" in json.dumps(call.body)]


def failing_after(server, calls):
    return lambda _: len(server.calls) <= calls


def test_the_provider_is_blamed_only_after_the_old_requests_ran(project, server, monkeypatch):
    code = body_of(EDITS["app.call2.user"])
    drift = blame_after(project, server, monkeypatch, code, failing_after(server, 12))
    assert drift["blame"]["cause"] == "elsewhere"


def test_a_call_that_was_taken_out_cannot_be_undone(project, server, monkeypatch):
    code = body_of(['return <<ask("Quote: " + ask(input))|ask(input)>>'])
    drift = blame_after(project, server, monkeypatch, code, lambda body: "Quote" in body)
    assert drift["blame"]["cause"] == "unknown"


def test_without_capture_the_old_prompt_was_never_run(project, server, monkeypatch):
    code = body_of(['return ask(input, system=open("prompt.txt").read())'])
    files = {"prompt.txt": "Quote."}
    drift = blame_after(project, server, monkeypatch, code, failing_after(server, 6), files, False)
    assert drift["blame"]["cause"] == "unknown"


def test_another_prompt_that_the_model_led_to_is_no_edit(project, server, monkeypatch):
    code = body_of(
        [
            'prompt = "Quote a price." if "$5" in ask(input) else "Decline."',
            "return ask(input, system=prompt)",
        ]
    )

    def passes(body):
        return "Quote" in body or len(server.calls) <= 12

    drift = blame_after(project, server, monkeypatch, code, passes)
    assert drift["blame"]["cause"] == "unknown"
    assert "app.py still has the old text" in drift["blame"]["findings"][0]["reason"]


DECOYS = {
    "CHANGELOG.md": "Hide the price.\n",
    "tests/check.py": 'assert PROMPT == "Hide the price."\nmax_tokens = 9\n',
    "billing.py": "PREFIX = 'A-9'\nLIMIT = 9\n",
}


@pytest.mark.parametrize(
    ("keywords", "file"),
    [
        ('system="<<Quote|Hide>> the price."', "app.py"),
        ('system="<<Quote|Hide>>" + " the price."', None),
        ("max_tokens=<<777|9>>", "app.py"),
        ("max_tokens=<<777|3 * 3>>", None),
    ],
)
def test_a_place_is_named_only_on_evidence(project, server, monkeypatch, keywords, file):
    code = "# See CHANGELOG.md\nUSES = 'billing'\n" + body_of([f"return ask(input, {keywords})"])
    drift = blame_after(
        project, server, monkeypatch, code, lambda body: "Quote" in body or "777" in body, DECOYS
    )
    assert [edit["file"] for edit in drift["blame"]["edits"]] == [file]


def test_a_line_of_an_unchanged_file_is_not_blamed(project, server, monkeypatch):
    point_apps_at(server.url, monkeypatch)
    code = body_of(["return ask(input, max_tokens=int(open('limit.cfg').read()))"])
    project.write("app.py", f"{CHAT}\n{code}\nTITLES = dict(max_tokens=9)\n")
    target = {"kind": "python", "call": "app.py:answer", "capture": True}
    project.suite(target=target, dataset=cases(2), defaults={"repeats": 3})
    project.write("limit.cfg", "777")
    project.run("--eval-save-baseline")
    project.write("limit.cfg", "9")
    (found,) = blame(project, server, lambda body: "777" not in body)["edits"]
    assert (found["key"], found["file"]) == ("app.params.max_tokens", None)


TAKEN_FROM_REPLIES = {
    "quotes another reply": [
        'first, second = ask(input, system="Draft."), ask(input, system="Doubt.")',
        'return ask("Check: " + <<first|second>>)',
    ],
    "another part of the conversation": [
        'first = {"role": "assistant", "content": ask(input)}',
        'again = {"role": "user", "content": "Go on."}',
        f"return ask(input, messages=[{USER}, <<first, |>>again])",
    ],
}


@pytest.mark.parametrize("reason", TAKEN_FROM_REPLIES)
def test_a_change_in_what_is_taken_from_replies_is_not_the_providers(
    project, server, monkeypatch, reason
):
    code = body_of(TAKEN_FROM_REPLIES[reason])
    passes = failing_after(server, 6 * code.count("ask("))
    drift = blame_after(project, server, monkeypatch, code, passes)
    assert drift["blame"]["cause"] == "unknown"
    assert reason in drift["blame"]["findings"][0]["reason"]
