"""`stageflow-eval import promptfoo`: prompts, providers, tests, and what is lost."""

import json
import os
import shutil
import sys

import pytest
import yaml
from harness import OPENAI
from loopback import Say

HOSTED = OPENAI.replace("/", ":")
HAS_LIMA = {"type": "contains", "value": "Lima"}
LIMA = {"vars": {"text": "Lima"}, "assert": [HAS_LIMA]}


def imported(project, *flags, **keys):
    config = {"prompts": ["{{text}}"], "providers": ["echo"], "tests": [LIMA], **keys}
    project.write("promptfooconfig.yaml", json.loads(json.dumps(config)))
    return project.command("import", "promptfoo", "promptfooconfig.yaml", *flags)


def suite(project, name="promptfoo"):
    return yaml.safe_load((project.path / f"{name}.eval.yaml").read_text())


def replies(run):
    return [trial["output"]["final_reply"] for trial in run.trials]


def test_a_plain_configuration_becomes_a_plain_suite(project):
    project.write("ask.txt", "Say {{text}}\n")
    project.write("tests.csv", "text,__expected\nLima,icontains: lima\nQuito,icontains: Rio\n")
    provider = {"id": HOSTED, "config": {"temperature": 0}}
    default = {"assert": [{"type": "not-contains", "value": "sorry"}]}
    keys = {"prompts": "file://ask.txt", "tests": "file://tests.csv", "defaultTest": default}
    assert imported(project, providers=[provider], **keys).status == 0
    made = suite(project)
    prompt, params = {"file": "ask.txt"}, {"temperature": 0, "max_tokens": 1024}
    assert made["target"] == {"kind": "prompt", "model": OPENAI, "prompt": prompt, "params": params}
    assert made["dataset"] == [{"path": "tests.csv", "columns": {"__expected": "expected"}}]
    assert made["graders"][0] == {"type": "contains", "value": "sorry", "negate": True}
    assert project.run().outcomes == {"passed": 1, "failed": 1}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.csv", "text,title,__description\nLima,Peru,first\n"),
        ("t.csv", "input,text\nPeru,Lima\n"),
        ("t.jsonl", '{"vars": {"text": "Lima"}, "description": "first"}\n'),
        ("t.json", '[{"vars": {"text": "Lima"}}]'),
        ("t.yaml", "- vars: {text: Lima}\n"),
    ],
)
def test_tests_without_assertions_of_their_own_stay_in_their_file(project, name, content):
    project.write(name, content)
    imported(
        project, "--output=evals", tests=[f"file://{name}"], defaultTest={"assert": [HAS_LIMA]}
    )
    assert f"../{name}" in str(suite(project, "evals/promptfoo")["dataset"])
    assert project.run().outcomes == {"passed": 1}


def test_cells_become_assertions(project):
    rows = [
        "text,__expected1,__expected2,__threshold",
        "Lima,Lima,fn: output.length == 4,",
        'Quito,"contains-any: Rio, Quito",levenshtein(1):Quit,',
        "Rio,not-icontains:RIO,python: True,",
        "Cali,is-json,starts-with: C,0.5",
        "note: Bern,note: Bern,,",
    ]
    project.write("t.csv", "\n".join(rows))
    assert imported(project, tests="file://t.csv").status == 0
    failed = [trial["case"] for trial in project.run().trials if trial["outcome"] != "passed"]
    assert failed == ["rio"]


def test_a_threshold_that_all_tests_share_is_the_suites(project):
    assertions = [{**HAS_LIMA, "weight": 3}, {"type": "contains", "value": "Peru"}]
    tests = [{"vars": {"text": ["Lima", "Peru"]}}]
    imported(project, tests=tests, defaultTest={"threshold": 0.75, "assert": assertions})
    assert suite(project)["defaults"]["pass_threshold"] == 0.75
    assert [trial["outcome"] for trial in project.run().trials] == ["passed", "failed"]


def test_assertions_see_tool_calls(project, server):
    parameters = {"type": "object", "properties": {"city": {"enum": ["Lima"]}}}
    tools = [{"type": "function", "function": {"name": "find", "parameters": parameters}}]
    server.answer = lambda call: Say(None, [("find", {"city": call.last})])
    assertions = [
        {"type": "is-valid-openai-tools-call"},
        {"type": "contains", "value": "Lima"},
        {"type": "equals", "value": "find", "transform": "output[0].function.name"},
    ]
    tests = [{"vars": {"text": ["Lima", "Rio"]}, "assert": assertions}]
    imported(project, providers=[{"id": HOSTED, "config": {"tools": tools}}], tests=tests)
    grades = [[grade["outcome"] for grade in trial["grades"]] for trial in project.run().trials]
    assert grades == [["passed"] * 3, ["failed", "failed", "passed"]]


def test_a_variant_that_fails_there_fails_here(project):
    prompts = ["{{text}}", {"raw": "Quito", "label": "wrong"}]
    imported(project, prompts=prompts, providers=["echo", {"id": HOSTED, "label": "mini"}])
    run = project.run()
    assert run.status == 1
    assert {trial["variant"]: trial["outcome"] for trial in run.trials} == {
        "echo-prompt-1": "passed",
        "echo-wrong": "failed",
        "mini-prompt-1": "passed",
        "mini-wrong": "failed",
    }


def test_a_gated_variant_is_held_to_the_pass_rate(project):
    variants = {"first": {}, "worse": {"prompt": "nothing"}}
    project.suite(variants=variants, defaults={"gate_variants": True, "min_pass_rate": 0.5})
    run = project.run()
    assert run.status == 1
    assert "gate[worse-min_pass_rate]" in run.text


def test_a_provider_and_a_test_may_choose_their_prompts(project):
    prompts = [{"raw": f"{name} {{{{text}}}}", "label": name} for name in ("a", "b", "c")]
    tests = [LIMA, {**LIMA, "vars": {"text": "Lima!"}, "prompts": ["b"]}]
    imported(
        project, prompts=prompts, providers=[{"id": "echo", "prompts": ["a", "b"]}], tests=tests
    )
    assert sorted(replies(project.run())) == ["a Lima", "b Lima", "b Lima!"]


@pytest.mark.parametrize(
    ("template", "variables", "text"),
    [
        ("{{input}} {{expected}}", {"input": "a", "expected": "b"}, "a b"),
        ("a{{ gone }}{{ also.gone }}{% if gone %}b{% endif %}", {}, "a"),
        ("{{ user.nick }}{{ gone | default('x') }}", {"user": {"name": "a"}}, "x"),
        ("{{ n.length }} {{ n | dump }} {{ n.join('-') }}", {"n": [1, 2]}, "2 [1, 2] 1-2"),
        ("{% for k, v in d %}{{k}}={{v}}{% endfor %}", {"d": {"a": 1}}, "a=1"),
        ("{% if a === null %}x{% elseif a %}y{% endif %}", {"a": 1}, "y"),
        ("{{ (a | load).b }}", {"a": '{"b": "c"}'}, "c"),
        ("{{a}}", {"a": "x {{b}}\n", "b": "y"}, "x y"),
        ("an open {{ brace", {}, "an open {{ brace"),
    ],
)
def test_nunjucks_is_translated(project, template, variables, text):
    tests = [{"vars": variables, "assert": [HAS_LIMA]}]
    assert imported(project, prompts=[template], tests=tests).status == 0
    assert replies(project.run()) == [text]


CHAT = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "{{text}}"}]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("p.json", json.dumps(CHAT)),
        ("p.yaml", CHAT),
        ("p.json", json.dumps(CHAT).replace('"{{text}}"', "{{ text | dump }}")),
        ("p.py:make", f"def make(context):\n    return {CHAT}"),
    ],
)
def test_a_chat_is_sent_as_messages(project, server, name, content):
    project.write(name.partition(":")[0], content)
    tests = [{**LIMA, "vars": {"text": '"Lima"'}}]
    imported(project, prompts=[f"file://{name}"], providers=[HOSTED], tests=tests)
    assert project.run().status == 0
    assert server.calls[0].body["messages"] == [CHAT[0], {"role": "user", "content": '"Lima"'}]


def test_lists_scenarios_references_and_files_multiply_out(project):
    project.write("city.txt", "Lima\n")
    project.write("default.yaml", {"vars": {"end": "."}, "assert": [HAS_LIMA]})
    short = {"type": "javascript", "value": "output.length < 9"}
    tests = [{"vars": {"text": "file://city.txt"}, "assert": [{"$ref": "#/assertionTemplates/a"}]}]
    scenario = {"config": [{"vars": {"start": ["A", "B"]}}, {"vars": {"start": "Long"}}]}
    keys = {"scenarios": [{**scenario, "tests": tests}], "assertionTemplates": {"a": short}}
    keys |= {"prompts": ["{{start}} {{text}}{{end}}"], "defaultTest": "file://default.yaml"}
    assert imported(project, tests=None, **keys).status == 0
    run = project.run()
    assert replies(run) == ["A Lima.", "B Lima.", "Long Lima."]
    assert run.outcomes == {"passed": 2, "failed": 1}


PYTHON_PROVIDER = """
def call_api(prompt, options, context):
    said = [prompt, options["config"]["mark"], context["vars"]["text"]]
    return {"output": {"said": said}, "cost": 0.25, "metadata": {"n": 1}}
"""
NODE_PROVIDER = """
module.exports = class {
  constructor(options) { this.mark = options.config.mark }
  async callApi(prompt, context) {
    return {output: {said: [prompt, this.mark, context.vars.text]}, cost: 0.25, metadata: {n: 1}};
  }
}
"""


@pytest.mark.parametrize(("name", "code"), [("p.py", PYTHON_PROVIDER), ("p.js", NODE_PROVIDER)])
def test_a_provider_in_a_file_gets_its_arguments(project, name, code):
    if name.endswith(".js") and not shutil.which("node"):
        pytest.skip("Node.js is not installed")
    project.write(name, code)
    assertions = [
        {"type": "javascript", "value": "output.said.length == 3 && context.metadata.n == 1"},
        {"type": "contains", "value": '["To Lima","!","Lima"]'},
        {"type": "cost", "threshold": 0.25},
    ]
    provider = {"id": f"file://{name}", "config": {"mark": "!"}}
    tests = [{**LIMA, "assert": assertions}]
    imported(project, "--output=evals", prompts=["To {{text}}"], providers=[provider], tests=tests)
    assert project.run().outcomes == {"passed": 1}


def test_a_command_gets_its_arguments(project):
    code = "import json, sys\nprint(sys.argv[1], json.loads(sys.argv[3])['vars']['text'])"
    project.write("my app.py", code)
    provider = f'exec: {sys.executable} "my app.py"'
    imported(project, "--output=evals", prompts=["$To; {{text}}"], providers=[provider])
    assert replies(project.run()) == ["$To; Lima Lima"]


@pytest.mark.parametrize(
    "transform",
    ["json.choices[0].message.content", "json.nothing || json.choices[0].message.content"],
)
def test_a_service_is_called_and_its_key_is_not_copied(project, server, transform):
    key = os.environ["OPENAI_API_KEY"]
    settings = {
        "method": "POST",
        "headers": {"Authorization": f"Bearer {key}"},
        "body": {"model": "m", "messages": [{"role": "user", "content": "To {{prompt}}"}]},
        "transformResponse": transform,
    }
    provider = {"id": f"{server.url}/v1/chat/completions", "config": settings}
    tests = [{**LIMA, "assert": [{"type": "equals", "value": "To Lima"}]}]
    assert "export it as AUTHORIZATION" in imported(project, providers=[provider], tests=tests).text
    assert key not in str(suite(project))
    os.environ["AUTHORIZATION"] = f"Bearer {key}"
    assert project.run().outcomes == {"passed": 1}


def test_judges_get_the_rubric_and_the_model(project, server):
    server.answer = lambda call: json.dumps({"reason": "r", "pass": "is Lima" in str(call.body)})
    rubrics = [{"type": kind, "value": "It is {{text}}"} for kind in ("llm-rubric", "factuality")]
    tests = [{"vars": {"text": text}} for text in ("Lima", "Quito")]
    default = {"assert": rubrics, "options": {"provider": HOSTED}}
    imported(project, tests=tests, defaultTest=default)
    assert suite(project)["defaults"]["judge"] == OPENAI
    assert [trial["outcome"] for trial in project.run().trials] == ["passed", "failed"]


@pytest.mark.parametrize(
    "odd",
    [
        {"assert": [{"type": "rouge-n", "value": "Lima"}]},
        {"assert": [{"type": "contains", "value": ""}]},
        {"assert": [{"type": "regex", "value": "("}]},
        {"assert": [{"type": "javascript", "value": "context.trace.spans.length == 0"}]},
        {"assert": [{"type": "python", "value": "file://gone.py"}]},
        {"assert": [HAS_LIMA, {"type": "webhook"}], "threshold": 0.1},
        {"assert": [{"type": "assert-set", "threshold": 0.1, "assert": [HAS_LIMA, 7]}]},
        {"assert": [HAS_LIMA], "provider": "browser"},
        {"assert": [HAS_LIMA], "threshold": "high"},
        {"assert": [HAS_LIMA], "assertScoringFunction": "file://score.js"},
        "file://gone.csv",
        "huggingface://datasets/some/set",
    ],
    ids=str,
)
def test_what_is_lost_is_listed_and_errs_while_the_rest_runs(project, odd):
    said = imported(project, tests=[LIMA, {**LIMA, **odd} if isinstance(odd, dict) else odd])
    assert said.status == 1
    assert "until you replace it: promptfooconfig.yaml:" in said.words
    run = project.run()
    assert sorted(trial["outcome"] for trial in run.trials) == ["error", "passed"]
    assert "not imported" in run.text


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.csv", "text,__Expected\nLima,Rio\n"),
        ("t.csv", "Cities,\ntext,__expected\nLima,Rio\n"),
        ("t.yaml", "- {vars: {text: Lima}, asserts: [{type: equals, value: Rio}]}"),
    ],
)
def test_a_misplaced_check_does_not_leave_its_test_to_the_defaults(project, name, content):
    project.write(name, content)
    said = imported(
        project, tests=f"file://{name}", defaultTest={"assert": [{"type": "not-is-json"}]}
    )
    assert said.status == 1
    assert project.run().trial["outcome"] == "error"


def test_a_lost_provider_errs_as_a_variant(project):
    assert (
        "promptfooconfig.yaml:4: the provider ws"
        in imported(project, providers=["ws", "echo"]).text
    )
    outcomes = {trial["variant"]: trial["outcome"] for trial in project.run().trials}
    assert outcomes == {"echo": "passed", "ws": "error"}


def test_tests_that_check_nothing_do_not_pass(project):
    assert imported(project, tests=[{"vars": {"text": "a"}}]).status == 1
    assert project.run().trial["outcome"] == "error"
    assert "already there" in imported(project).text
    imported(project, "--output=mixed", tests=[{"vars": {"text": "a"}}, LIMA])
    assert project.run("mixed").outcomes == {"passed": 1, "skipped": 1}


def test_code_that_cannot_be_loaded_is_an_error_under_negation_too(project):
    project.write("check.py", "import not_installed_anywhere")
    imported(
        project, tests=[{**LIMA, "assert": [{"type": "not-python", "value": "file://check.py"}]}]
    )
    assert project.run().trial["outcome"] == "error"


def test_data_at_a_services_path_is_searched_as_json(project, server):
    settings = {
        "method": "POST",
        "headers": {"Authorization": "Bearer {{env.OPENAI_API_KEY}}"},
        "body": {"model": "m", "messages": [{"role": "user", "content": "{{prompt}}"}]},
        "transformResponse": "json.choices[0]",
    }
    provider = {"id": f"{server.url}/v1/chat/completions", "config": settings}
    assertions = [
        {"type": "contains", "value": '"content":"Lima"'},
        {"type": "not-contains", "value": "Rio"},
        {"type": "javascript", "value": "output.message.content === 'Lima'"},
    ]
    tests = [{"vars": {"text": ["Lima", "Rio"]}, "assert": assertions}]
    imported(project, providers=[provider], tests=tests)
    grades = [[grade["outcome"] for grade in trial["grades"]] for trial in project.run().trials]
    assert grades == [["passed"] * 3, ["failed"] * 3]


@pytest.mark.parametrize(
    ("provider", "path", "city"),
    [
        ("anthropic:messages:claude-haiku-4-5", "", "JSON.parse(output).input.city"),
        ("google:gemini-2.5-flash", "/v1beta", "output[0].functionCall.args.city"),
        ("openai:responses:gpt-4o-mini", "/v1", "JSON.parse(JSON.parse(output).arguments).city"),
        ("openrouter:anthropic/claude-haiku-4.5", "/v1", "output[0].function.arguments"),
    ],
)
def test_tool_calls_have_their_providers_shape(project, server, provider, path, city):
    server.answer = lambda call: Say(None, [("find", {"city": "Lima"})])
    schema = {"type": "object", "properties": {"city": {"type": "string"}}}
    settings = {"apiBaseUrl": server.url + path, "apiKeyEnvar": "OPENAI_API_KEY"}
    settings["tools"] = [{"name": "find", "parameters": schema}]
    assertions = [
        {"type": "javascript", "value": f"{city}.includes('Lima')"},
        {"type": "not-contains", "value": "Lima"},
    ]
    tests = [{**LIMA, "assert": assertions}]
    imported(project, providers=[{"id": provider, "config": settings}], tests=tests)
    (trial,) = project.run().trials
    assert [grade["outcome"] for grade in trial["grades"]] == ["passed", "failed"], trial


def test_an_image_reaches_the_model_as_an_image_and_the_judge_not_at_all(project, server):
    server.says("A map.", judge={"pass": True})
    project.write("map.png", bytes(3000))
    picture = {"type": "image_url", "image_url": {"url": "{{map}}"}}
    project.write("chat.json", json.dumps([{"role": "user", "content": [picture]}]))
    tests = [
        {"vars": {"map": "file://map.png"}, "assert": [{"type": "llm-rubric", "value": "Ok."}]}
    ]
    assert (
        imported(project, providers=[HOSTED], prompts="file://chat.json", tests=tests).status == 0
    )
    assert project.run().outcomes == {"passed": 1}
    asked, judged = server.calls
    assert "AAAA" in asked.messages[0]["content"][0]["image_url"]["url"]
    assert "[a file of type image/png]" in judged.last
    assert "AAAA" not in judged.last
