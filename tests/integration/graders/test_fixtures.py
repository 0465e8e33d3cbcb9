"""A `python` grader looks at the state that the app left in a fixture."""

import pytest
from harness import cases

CONFTEST = """
import sqlite3, pytest
@pytest.fixture(scope="SCOPE")
def db():
    db = sqlite3.connect(":memory:")
    db.execute("create table paid (text)")
    yield db
    db.close()
"""
APP = """
import asyncio
def pay(input, db):
    db.execute("insert into paid values (?)", [input])
    return "Done."
async def pay_later(input, db):
    await asyncio.sleep(0)
    return pay(input, db)
def only_says_so():
    return "Done."
def paid(case, db):
    return (case.input,) in db.execute("select * from paid").fetchall()
async def paid_later(case, db):
    return paid(case, db)
def misspelt(dbb):
    return True
"""


def shop(project, call, check, scope="function"):
    project.write("conftest.py", CONFTEST.replace("SCOPE", scope))
    project.write("app.py", APP)
    graders = [{"type": "group", "graders": [{"type": "python", "call": f"app.py:{check}"}]}]
    target = {"kind": "python", "call": f"app.py:{call}"}
    project.suite(target=target, dataset=cases(2), graders=graders)
    return project


@pytest.mark.parametrize("scope", ["function", "session"])
@pytest.mark.parametrize(("call", "check"), [("pay", "paid_later"), ("pay_later", "paid")])
def test_the_app_and_the_grader_share_a_connection(project, call, check, scope):
    assert shop(project, call, check, scope).run().outcomes == {"passed": 2}


def test_an_app_that_did_nothing_fails(project):
    assert shop(project, "only_says_so", "paid").run().outcomes == {"failed": 2}


def test_a_parameter_that_is_no_fixture_is_refused(project):
    assert 'cannot take "dbb"' in shop(project, "pay", "misspelt").run().words
