"""A named function's arguments, results and exceptions, to the recording and back."""

import inspect
import io
import json
from dataclasses import dataclass

import pytest
from pydantic import BaseModel, SecretStr

from pytest_stageflow.capture.tools import values

TAGS = list("abcdefghij")


@dataclass
class Order:
    tags: set[str]


class Ticket(BaseModel):
    tags: set[str]


class Login(BaseModel):
    password: SecretStr


class DeclinedError(Exception):
    def __init__(self, code):
        super().__init__("declined")
        self.code = code


def pay(order, *more, **named): ...


def matched(*args, **named):
    signature = inspect.signature(pay)
    bound = signature.bind(*args, **named)
    bound.apply_defaults()
    return json.loads(values.arguments_as_json(bound.arguments, signature))


@pytest.mark.parametrize("holder", [dict, Order, Ticket])
def test_a_set_inside_an_argument_is_sorted(holder):
    assert matched(holder(tags=set(TAGS)))["order"] == {"tags": TAGS}


def test_a_model_is_written_by_its_own_rules():
    assert matched(Login(password="word"))["order"] == {"password": "**********"}


def test_a_file_inside_an_argument_or_a_result_is_left_unread():
    file = io.StringIO("an attachment")
    matched([file], file, attachment=file)
    assert values.response_for({"file": file}, pay).content_type == values.NOT_DATA
    assert file.read() == "an attachment"


def test_a_connection_among_starred_arguments_does_not_hide_the_others():
    data = matched(7, object(), 8, connection=object(), cents=1250)
    assert data == {"order": 7, "more": [8], "named": {"cents": 1250}}


def test_a_result_may_be_a_set_whose_order_changes_as_it_is_rebuilt():
    result = set(range(100))
    result -= set(range(100)) - {1, 64}
    assert values.result_of(values.response_for(result, pay), pay) == {1, 64}


@pytest.mark.parametrize(
    "error", [DeclinedError(402), KeyError(7), FileNotFoundError(2, "No such file", "a.txt")]
)
def test_an_exception_replays_with_its_plain_attributes(error):
    with pytest.raises(type(error)) as replayed:
        values.result_of(values.response_for_error(error), pay)
    assert repr(replayed.value) == repr(error)
    assert str(replayed.value) == str(error)
    assert vars(replayed.value) == vars(error)
