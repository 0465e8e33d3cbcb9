"""The README and docs/: their examples run, their links lead somewhere, their tables are true.

A fenced block is a file if its first line is a comment with only the file's path, such as
`# evals/a.eval.yaml`. CSV, TSV, JSON, JSONL and Markdown have no comments, so there the sentence
before the block ends with the path in backticks and a colon.

Each page's files make one project, which is run against the loopback server. It is also run just
before a page shows a file anew. It must collect and have no errors. Every suite must pass, unless
its comment ends in ` (fails)` or it is in `NEED_A_REAL_ANSWER`: then it must fail, and the exit
status must say so. Every URL in YAML is pointed at the server, which gives an `http` target
`{"reply": ...}`. A suite is only collected if it needs a program, an absent sandbox, or a model
that is not `openai/`, `anthropic/` or `scripted/`.

Other YAML blocks must parse, and fit the schema if they are a suite's keys or a list of graders.
"""

import ast
import json
import re
import socket
from functools import cache

import jsonschema
import pytest
import yaml
from harness import REPOSITORY
from loopback import Raw
from manual import PAGES, Page, code_in, doc, names_in

import pytest_stageflow
from pytest_stageflow.core import limits
from pytest_stageflow.engine.planning.json_schema import suite_schema
from pytest_stageflow.engine.planning.registry import builtin_types
from pytest_stageflow.graders.base import BuiltinGrader
from pytest_stageflow.plugin.options import add_options
from pytest_stageflow.suite.spec import ScriptedCall, ScriptedReply, When
from pytest_stageflow.targets.conversations import Scenario
from pytest_stageflow.workspace.sandbox import find_sandbox

SCHEMA = suite_schema(builtin_types())
MANUAL = "\n".join(page.prose for page in PAGES)
RUNNABLE = re.compile(r".*\.eval\.ya?ml|(.*/)?test_\w+\.py")
OTHER_PROVIDER = r"""(model|judge|name)"? ?[:=] ?["']?(?!openai/|anthropic/|scripted/)\w+/"""
# Keys that other tools' YAML has too.
COMMON_KEYS = {"id", "name", "description", "type", "version"}
# Examples whose graders rightly fail the server's one reply, "Hello."
NEED_A_REAL_ANSWER = {
    "bikes.eval.yaml",
    "evals/notes.eval.yaml",
    "evals/reply.eval.yaml",
    "extract.eval.yaml",
    "review.eval.yaml",
    "service.eval.yaml",
}
NEED_THEIR_COMMANDS = [PAGES[0], doc("app", "guides"), doc("prompt", "guides")]  # test_recipes.py
VERDICT = {
    "pass": True,
    "verdict": "kept",
    "score": 5,
    "winner": "tie",
    "claims": [{"claim": "A claim.", "supported": True}],
}

every_page = pytest.mark.parametrize("page", PAGES, ids=str)


def projects_of(page):
    files = {}
    for block in page.blocks:
        if block.file in files:
            yield dict(files)
        if block.file:
            files[block.file] = block
    yield files


def answer(call):
    if call.path.endswith("/embeddings"):
        return [[1.0, 0.0]] * len(call.body["input"])
    if "model" not in call.body:
        return Raw(b'{"reply": "Hello."}')
    if "You play a user" in json.dumps(call.body):
        return {"status": "done" if call.last.count("assistant") else "continue", "message": "Hi."}
    return VERDICT if call.is_judge else {"reply": "Hello."}


@pytest.fixture
def only_the_server(server, monkeypatch):
    """Should `can_run` miss a model, the example still must not reach its provider."""
    look_up = socket.getaddrinfo

    def refuse_others(host, port, *rest, **named):
        if (host, port) != server.server_address:
            raise socket.gaierror(f"an example may not call {host}")
        return look_up(host, port, *rest, **named)

    monkeypatch.setattr(socket, "getaddrinfo", refuse_others)
    server.answer = answer
    return server


def write_files(files, project, server, monkeypatch):
    for name, block in files.items():
        text = block.text
        if block.language == "yaml":
            text = re.sub(r"https?://[\w.:-]+", server.url, text)
            for variable in re.findall(r"(?:\$\{|api_key_env: )(\w+)", text):
                monkeypatch.setenv(variable, server.url if "URL" in variable else "made-up-key-1")
        project.write(name, text)


def can_run(name, files):
    shared = (block.text for other, block in files.items() if not RUNNABLE.fullmatch(other))
    text = "\n".join([files[name].text, *shared])
    needs = [OTHER_PROVIDER, "kind: command", "mcp_servers:", "tools: real"]
    needs += [] if find_sandbox() else ["Bash", "type: command"]
    return not re.search("|".join(needs), text)


@pytest.mark.parametrize(
    "files",
    [
        pytest.param(files, id=str(page))
        for page in PAGES
        if page not in NEED_THEIR_COMMANDS
        for files in projects_of(page)
        if any(map(RUNNABLE.fullmatch, files))
    ],
)
def test_the_examples_run(files, project, only_the_server, monkeypatch):
    write_files(files, project, only_the_server, monkeypatch)
    collected = project.run("--collect-only", "-W", "error::pytest.PytestWarning")
    assert collected.status == 0, collected.text
    names = [name for name in files if RUNNABLE.fullmatch(name) and can_run(name, files)]
    if not names:
        pytest.skip("collected, but these suites need more than the loopback server")
    run = project.run(*names, "--eval-concurrency=4")
    should_fail = {name for name in names if files[name].fails or name in NEED_A_REAL_ANSWER}
    assert {suite["path"] for suite in run.results["suites"] if suite["failed"]} == should_fail
    assert run.status == (1 if should_fail else 0), run.text
    assert not any(suite["errors"] for suite in run.results["suites"]), run.text
    assert not re.search(r"^(FAILED|ERROR) \S+\.py::", run.text, re.MULTILINE), run.text


def test_the_failure_and_summary_shown_are_what_is_printed(project):
    blocks = doc("errors", "guides").blocks
    (suite,) = (block for block in blocks if block.fails)
    project.write(suite.file, suite.text)
    printed = project.run().words
    shown = [" ".join(block.text.split()) for block in blocks if block.language == "text"]
    assert len(shown) == 2
    assert [text for text in shown if text not in printed] == []


def as_suite(data):
    if isinstance(data, list) and all(isinstance(item, dict) and "type" in item for item in data):
        return {"graders": data}
    is_suite = isinstance(data, dict) and data.keys() & (SCHEMA["properties"].keys() - COMMON_KEYS)
    return data if is_suite else {}


@every_page
def test_fragments_are_valid(page):
    validator = jsonschema.Draft202012Validator({**SCHEMA, "then": {}})
    for block in page.blocks:
        if block.language == "python":
            compile(block.text, str(page), "exec")
        elif block.language == "yaml" and not block.file:
            validator.validate(as_suite(yaml.safe_load(block.text)))


def leads_somewhere(link, page):
    name, _, anchor = link.partition("#")
    path = page.path.parent / name if name else page.path
    if not path.exists():
        return False
    return not anchor or anchor in [section.anchor for section in Page(path).sections]


@every_page
def test_links_lead_somewhere(page):
    assert [link for link in page.relative_links if not leads_somewhere(link, page)] == []


def test_the_readmes_table_lists_every_page():
    readme, *pages = PAGES
    (table,) = (each.text for each in readme.sections if each.heading == "Documentation")
    assert [str(page) for page in pages if f"({page})" not in table] == []


def definition(node):
    return SCHEMA["$defs"][node["$ref"].rpartition("/")[2]]


def types_of(node, tag):
    return {
        branch["if"]["properties"][tag]["const"]: definition(branch["then"])
        for branch in node["allOf"]
    }


GRADERS = types_of(SCHEMA["properties"]["graders"]["items"], "type")
TARGETS = types_of(SCHEMA["properties"]["target"], "kind")
PARTS = {name: definition(SCHEMA["properties"][name]) for name in ("defaults", "budget")}
# What a heading in backticks stands for, on each page of the reference.
SUBJECTS = {
    "graders": GRADERS,
    "targets": TARGETS,
    "suites": PARTS,
    "agents": {"conversation": definition(SCHEMA["properties"]["conversation"])},
}
OWN_SECTIONS = [
    pytest.param(section, subjects[name], id=f"{page}-{name}")
    for page, subjects in SUBJECTS.items()
    for section in doc(page).sections
    if (name := section.heading.strip("`")) in subjects
]


def words_of(node):
    """The keys and the fixed values that a part of the schema lets a user write."""
    for value in node.values() if isinstance(node, dict) else node:
        if isinstance(value, dict | list):
            yield from words_of(value)
    if isinstance(node, dict):
        yield from node.get("properties", ())
        yield from (value for value in node.get("enum", ()) if str(value).isidentifier())


def test_every_key_and_choice_is_documented():
    assert set(words_of(SCHEMA)) - names_in(MANUAL) == set()


def test_key_tables_name_only_real_keys():
    # A case's input and a model's script are not in the schema.
    others = (Scenario, ScriptedReply, ScriptedCall, When)
    real = {*words_of(SCHEMA), *(key for model in others for key in model.model_fields)}
    listed = {
        key for page in SUBJECTS for path in doc(page).listed("Key") for key in path.split(".")
    }
    assert listed - real == set()


def test_the_top_level_table_has_every_key():
    (section,) = (each for each in doc("suites").sections if each.heading == "Top-level keys")
    listed = {key for row in section.rows("Key") for key in code_in(row["Key"])}
    assert listed == set(SCHEMA["properties"])


@pytest.mark.parametrize(("page", "column"), [("graders", "Type"), ("targets", "Kind")])
def test_the_overview_lists_every_type(page, column):
    assert doc(page).listed(column) == set(SUBJECTS[page])


@pytest.mark.parametrize(("section", "subject"), OWN_SECTIONS)
def test_a_section_has_its_own_keys_with_their_defaults(section, subject):
    rows = {key: row for row in section.rows("Key") for key in code_in(row["Key"])}
    keys = subject["properties"]
    shared = {"kind", *BuiltinGrader.model_fields} if keys.keys() & {"kind", "type"} else set()
    if "profile" in keys:
        shared |= set(TARGETS["agent"]["properties"])
    assert set(rows) == set(keys) - shared
    for key, row in rows.items():
        assert (row.get("Default") == "required") == (key in subject.get("required", ())), key
        if (default := keys[key].get("default")) not in (None, ""):
            assert yaml.safe_load(row["Default"].strip("`")) == default, key


class Options:
    """Takes the place of pytest's parser."""

    def __init__(self):
        self.flags, self.ini_keys = {}, set()

    def getgroup(self, *_):
        return self

    def addoption(self, name, **keys):
        self.flags[name] = keys.get("metavar", "")

    def addini(self, name, *_, **__):
        self.ini_keys.add(name)


@cache
def options():
    add_options(found := Options())
    return found


def test_the_tables_have_exactly_the_flags_and_ini_keys():
    page = doc("running")
    assert page.listed("Ini key") == options().ini_keys
    assert {flag.partition("=")[0] for flag in page.listed("Flag")} == set(options().flags)


@every_page
def test_flags_exist_and_paths_follow_an_equals_sign(page):
    flags = options().flags
    assert set(re.findall(r"--eval(?:-\w+)+", page.text)) - set(flags) == set()
    spaced = re.findall(r"(--eval(?:-\w+)+) [\w$\"]", page.text)
    assert [flag for flag in spaced if "PATH" in flags[flag]] == []


def test_the_public_names_and_output_fields_are_listed():
    assert doc("extending").listed("Name") == set(pytest_stageflow.__all__)
    assert doc("targets").listed("Field") == set(pytest_stageflow.Output.model_fields)


def test_the_limits_are_the_real_ones():
    figures = [
        f"| {limits.FILE_BYTES // 10**6} MB |",
        f"| {limits.CELL_CHARACTERS:,} characters |",
        f"| {limits.NESTING} levels |",
        f"expand to | {limits.ALIASED_VALUES:,} |",
        f"Repeats | {limits.REPEATS:,} |",
        f"in a run | {limits.TRIALS:,} |",
        f"expression | {limits.REGEX_SECONDS} s |",
        f"| {limits.CODE_SECONDS} s and {limits.CODE_BYTES // 10**6} MB |",
    ]
    assert [figure for figure in figures if figure not in doc("limits").text] == []


def package_nodes():
    for path in (REPOSITORY / "pytest_stageflow").rglob("*.py"):
        yield from ast.walk(ast.parse(path.read_text(encoding="utf-8")))


@pytest.mark.parametrize("name", ["errors", "why-a-replay-fails"])
def test_the_messages_that_a_guide_explains_are_in_the_package(name):
    texts = "\n".join(str(node.value) for node in package_nodes() if isinstance(node, ast.Constant))
    messages = doc(name, "guides").listed("Message")
    assert messages
    assert [message for message in messages if message not in texts] == []


def test_every_gap_is_listed():
    calls = (node for node in package_nodes() if isinstance(node, ast.Call))
    gaps = {call.args[0].value for call in calls if getattr(call.func, "id", "") == "gap"}
    assert gaps
    assert gaps - doc("reports").listed("Gap") == set()


def test_the_pages_that_the_package_and_the_examples_name_exist():
    files = [*REPOSITORY.glob("pytest_stageflow/**/*.*"), *REPOSITORY.glob("examples/**/*.*")]
    texts = (file.read_text("utf-8") for file in files if file.suffix in (".py", ".md", ".yaml"))
    named = {name for text in texts for name in re.findall(r"\bdocs/[\w/-]+\.md", text)}
    assert [name for name in named if not (REPOSITORY / name).exists()] == []
