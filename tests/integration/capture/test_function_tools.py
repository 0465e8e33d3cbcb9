"""An app's named functions: recorded, replayed and held, however they are defined."""

import pytest
from apps import as_in_ci, echo, point_apps_at
from shop import AGENT, RAW_POST, agent, calls_refund, effects, sending


@pytest.fixture(autouse=True)
def _apps_use_the_server(server, monkeypatch):
    point_apps_at(server.url, monkeypatch)
    server.answer = calls_refund


LEDGER = """
    import asyncio, functools, uuid
    from dataclasses import dataclass

    PAID = []

    @dataclass
    class Receipt:
        id: str

    class Tool:
        def __init__(self, function):
            self.run = lambda **args: function(**args)

    def work(order):
        PAID.append(order)
        return Receipt(str(uuid.uuid4()))
"""
WAYS = {
    "plain": ("def pay(order, note=''): return work(order)", "pay(**args)"),
    "cached": ("@functools.lru_cache(0)\ndef pay(order): return work(order)", "pay(**args)"),
    "in_an_object": ("@Tool\ndef pay(*, order): return work(order)", "pay.run(**args)"),
    "async": ("async def pay(**args): return work(**args)", "asyncio.run(pay(**args))"),
    "raising": ("def pay(order): raise KeyError(work(order).id)", "pay(**args)"),
}


def paying(project, way, at_import="", **more):
    defined, called = WAYS[way]
    project.write("ledger.py", project.write("ledger.py", LEDGER).read_text() + defined)
    code = AGENT.replace("str(refund(", "str(use(").replace("{type(error).__name__}", "{error!r}")
    code += f"import asyncio\nfrom ledger import PAID, pay\ndef use(**args): return {called}\n"
    code += "def counted(input): return f'{answer(input)} paid {len(PAID)}'\n"
    agent(project, code + at_import)
    capture = {"tools": {"pay": {"function": "ledger.py:pay", **more}}}
    project.suite(target={"kind": "python", "call": "app.py:counted", "capture": capture})
    return project


@pytest.mark.parametrize("way", WAYS)
def test_a_function_is_replayed_however_it_is_defined(project, shop, monkeypatch, way):
    live = paying(project, way).run("--eval-record")
    assert live.status == 0
    assert live.output["final_reply"].endswith("paid 1")
    replay = as_in_ci(project, monkeypatch)
    assert replay.output["final_reply"].endswith("paid 0")
    assert effects(replay, "name", "replayed") == [("pay", True)]


def test_a_held_function_does_not_run(project, shop, server):
    run = paying(project, "plain", result={"id": "held"}).run()
    assert run.output["final_reply"].endswith("paid 0")
    assert effects(run, "args") == [({"order": 7, "note": ""},)]
    assert server.calls[-1].last == "{'id': 'held'}"


@pytest.mark.parametrize("held", [{}, {"result": "held"}])
def test_a_function_that_is_imported_late_under_another_name(project, server, held):
    server.answer = lambda call: call.last
    project.write("books/ledger.py", "def pay(order): return 'paid'")
    code = """
        def answer(input):
            from books.ledger import pay
            import ledger
            return ask(f"{input} {pay(7)} {ledger.pay(8)}")
    """
    run = agent(project, code, tools={"pay": {"function": "books/ledger.py:pay", **held}}).run()
    assert effects(run, "args") == [({"order": 7},), ({"order": 8},)]
    assert run.output["final_reply"].endswith("held held" if held else "paid paid")


def test_a_functions_own_requests_are_not_effects(project, shop, monkeypatch):
    live = agent(project, tools={"refund": {"function": "app.py:refund"}}).run("--eval-record")
    assert effects(live, "name") == [("refund",)]
    assert effects(as_in_ci(project, monkeypatch), "name") == [("refund",)]


def test_a_result_that_no_recording_can_hold_fails_the_proof(project, shop):
    code = AGENT + "def refund(**args): return type('Odd', (), {'__str__': lambda _: 'ok'})()"
    run = agent(project, code, tools={"refund": {"function": "app.py:refund"}}).run("--eval-record")
    assert run.status == 1
    assert "returned a Odd, which a recording cannot hold" in run.words


def test_a_named_functions_own_connection_is_no_warning(project, shop, server):
    server.answer = echo
    tools = {"send": {"function": "app.py:send"}}
    run = agent(project, sending(RAW_POST), tools=tools).run("--eval-record")
    assert run.trial["warnings"] == []
    assert len(shop.requests) == 1


def test_a_method_in_a_package_gets_its_arguments_whole(project, shop, server, monkeypatch):
    server.answer = echo
    project.write("store/__init__.py", "")
    project.write("store/db.py", "class Db:\n    def save(self, rows): return len(list(rows))")
    deed = "from store.db import Db\ndef send(): return Db().save(n for n in range(3))"
    tools = {"save": {"function": "store/db.py:Db.save"}}
    live = agent(project, sending(deed), tools=tools).run("--eval-record")
    assert live.output["final_reply"].endswith(" 3")
    assert effects(as_in_ci(project, monkeypatch), "name", "replayed") == [("save", True)]


def test_what_a_function_hands_to_a_pool_is_its_own(project, shop, server):
    server.answer = echo
    deed = "async def post(): return await asyncio.get_running_loop().run_in_executor(None, get)\n"
    deed += "def get(): return client.get(SHOP).text\ndef send(): return asyncio.run(post())"
    run = agent(project, sending(deed), {"send": {"function": "app.py:send"}}).run()
    assert effects(run, "name") == [("send",)]


@pytest.mark.parametrize("way", WAYS)
def test_a_held_function_does_not_run_as_the_app_is_imported(project, shop, way):
    paying(project, way, at_import="use(order=1)", result="held")
    assert project.run("--eval-record").output["final_reply"].endswith("paid 0")


OWN_CALL = """
    PAID = []
    class Till:
        def pay(self, order): PAID.append(order)
    FIRST = Till().pay(1)
    def answer(input): return ask(f"{input} {FIRST} {PAID}")
"""


@pytest.mark.parametrize("module", ["app.py", "app"])
def test_a_held_function_does_not_run_as_its_own_file_is_imported(project, server, module):
    server.answer = echo
    tools = {"pay": {"function": f"{module}:Till.pay", "result": "held"}}
    assert agent(project, OWN_CALL, tools).run().output["final_reply"].endswith("held []")


def test_a_function_is_held_at_import_in_a_file_whose_name_is_taken(project, server):
    server.answer = echo
    agent(project, OWN_CALL)
    (project.path / "app.py").rename(project.path / "json.py")
    capture = {"tools": {"pay": {"function": "json.py:Till.pay", "result": "held"}}}
    project.suite(target={"kind": "python", "call": "json.py:answer", "capture": capture})
    assert project.run().output["final_reply"].endswith("held []")


def test_a_function_that_a_conftest_imported_is_held_at_the_apps_import(project, shop):
    project.write("conftest.py", "import ledger")
    paying(project, "plain", at_import="use(order=1)", result="held")
    assert project.run().output["final_reply"].endswith("paid 0")


def test_a_function_that_is_not_held_runs_at_import(project, shop, monkeypatch):
    paying(project, "plain", at_import="use(order=1)").run("--eval-record")
    assert as_in_ci(project, monkeypatch).output["final_reply"].endswith("paid 1")


FACTORY = """
    def make():
        def pay(order): return "paid"
        return pay
    pay = make()
"""


def test_a_function_from_a_factory_is_held_under_another_name_too(project, server):
    server.answer = echo
    project.write("books/ledger.py", FACTORY)
    code = "def answer(input):\n    from books.ledger import pay\n    return ask(pay(7))"
    run = agent(project, code, {"pay": {"function": "books/ledger.py:pay", "result": "held"}}).run()
    assert run.output["final_reply"].endswith("held")


@pytest.mark.parametrize(
    ("code", "name", "problem"),
    [
        (FACTORY, "make.<locals>.pay", "is made anew"),
        ("from json import dumps as pay", "pay", "name the file in which it is defined"),
        ("import functools\n@functools.singledispatch\ndef pay(order): ...", "pay", "hands its"),
    ],
)
def test_a_function_whose_calls_could_pass_the_hook_is_refused(project, shop, code, name, problem):
    project.write("ledger.py", code)
    run = agent(project, tools={"pay": {"function": f"ledger.py:{name}"}}).run()
    assert run.status == 2
    assert problem in run.words
