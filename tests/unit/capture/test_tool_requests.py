"""Which tool a request belongs to, and a function's values on their way to a recording and back."""

import datetime
import decimal
import uuid
from dataclasses import dataclass
from inspect import Signature

import pydantic
import pytest

from pytest_stageflow.calls.wire import HttpResponse
from pytest_stageflow.capture.exchanges import HttpRequest
from pytest_stageflow.capture.options import RequestPattern
from pytest_stageflow.capture.tools import values
from pytest_stageflow.capture.tools.calls import read_tool_request

URL = "https://api.shop.test:8443/v2/refunds/?dry=1"


@pytest.mark.parametrize(
    ("pattern", "matches"),
    [
        ("POST */refunds", True),
        ("post /v2/refunds", True),
        ("POST api.shop.test/v2/*", True),
        ("* https://api.shop.test:8443/v2/refunds/", True),
        ("POST */refunds?dry=*", True),
        ("GET */refunds", False),
        ("POST /refunds", False),
        ("POST */refund", False),
        ("POST other.test/*", False),
    ],
)
def test_a_pattern(pattern, matches):
    assert RequestPattern.read(pattern).matches(HttpRequest("POST", URL, {}, b"")) is matches


def test_a_form_is_data_and_a_sign_in_is_no_write():
    headers = {"Content-Type": "application/x-www-form-urlencoded"}
    request = read_tool_request(HttpRequest("POST", URL, headers, b"grant_type=x&scope=a&scope=b"))
    assert request.args == {"grant_type": "x", "scope": ["a", "b"]}
    assert not request.writes


def test_the_order_of_keys_does_not_count():
    one, other = (
        read_tool_request(HttpRequest("POST", URL, {}, body)).fields
        for body in (b'{"a": 1, "b": 2}', b'{"b": 2, "a": 1}')
    )
    assert list(one["body"]) == list(other["body"])


class Order(pydantic.BaseModel):
    placed: datetime.date


@dataclass
class Line:
    price: decimal.Decimal


def find() -> dict[str, Order]: ...


ORDER = Order(placed="2031-03-04")


@pytest.mark.parametrize(
    "result",
    [None, "text", {"a": [1.0]}, [(1, b"x")], {1: {2}}, ORDER, [Line(decimal.Decimal("1.50"))]],
    ids=repr,
)
def test_a_result_comes_back_with_its_types(result, monkeypatch):
    monkeypatch.setitem(values.sys.modules, __name__, type("Module", (), globals()))
    assert repr(values.result_of(values.response_for(result, find), find)) == repr(result)


def test_a_result_of_mixed_types_comes_back_by_the_annotation():
    assert values.result_of(values.response_for({"a": ORDER}, find), find) == {"a": ORDER}


def test_an_exception_comes_back_as_its_class():
    with pytest.raises(KeyError, match="A-17"):
        values.result_of(values.response_for_error(KeyError("A-17")), find)


def test_arguments_that_are_no_data_are_left_out():
    given = {"order": ORDER, "db": object(), "ctx": {"run": 1}, "context": "billing"}
    assert values.arguments_as_json(given, Signature()) == (
        b'{"order": {"placed": "2031-03-04"}, "context": "billing"}'
    )


def test_a_databases_rows_come_back_with_their_types():
    at = datetime.datetime(2031, 3, 4, 5, 6, tzinfo=datetime.timezone.utc)
    rows = [{"at": at, "day": at.date(), "price": decimal.Decimal("1.50")}, (uuid.UUID(int=7),)]
    assert values.result_of(values.response_for(rows, find), find) == rows


def test_a_stored_result_calls_nothing_but_the_types_of_values():
    with pytest.raises(ValueError, match="malformed"):
        values.result_of(HttpResponse(200, "text/x-python", b"Decimal(print('x'))"), find)


class MissingError(Exception):
    def __init__(self, order):
        super().__init__(f"no order {order}")


class DeclinedError(Exception):
    def __init__(self, order, code):
        super().__init__(f"{order} was declined with {code}")


@pytest.mark.parametrize("error", [MissingError(7), DeclinedError(7, 51)], ids=repr)
def test_an_exception_that_words_its_own_message_comes_back_the_same(error, monkeypatch):
    monkeypatch.setitem(values.sys.modules, __name__, type("Module", (), globals()))
    with pytest.raises(type(error), match=f"^{error}$"):
        values.result_of(values.response_for_error(error), find)
