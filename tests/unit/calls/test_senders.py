"""Where litellm runs, and that waiting for it keeps the trials in order."""

import asyncio
import functools
import socket
from unittest import mock

import aiohttp
import httpx
import pytest

from pytest_stageflow.calls.senders import litellm_calls
from pytest_stageflow.calls.senders.mocks import is_network_changed
from pytest_stageflow.calls.senders.through_litellm import LiteLLMSender
from pytest_stageflow.capture.in_process import hooks

PATCHED = [
    (socket.socket, "connect"),
    (socket, "getaddrinfo"),
    (httpx.AsyncClient, "send"),
    (httpx.AsyncHTTPTransport, "handle_async_request"),
    (aiohttp.ClientSession, "_request"),
]


def test_our_own_hooks_do_not_keep_litellm_in_the_process():
    hooks.install()
    try:
        assert not is_network_changed()
    finally:
        hooks.uninstall()


@pytest.mark.parametrize(("owner", "name"), PATCHED)
def test_a_mock_on_the_way_is_noticed(owner, name):
    with mock.patch.object(owner, name):
        assert is_network_changed()


@pytest.mark.parametrize(("owner", "name"), PATCHED)
def test_so_is_a_wrapper_that_takes_the_originals_name(owner, name):
    original = getattr(owner, name)
    wrapper = functools.wraps(original)(lambda *given, **named: original(*given, **named))
    with mock.patch.object(owner, name, wrapper):
        assert is_network_changed()


def test_so_is_another_class_of_socket():
    class Refusing(socket.socket):
        def __new__(cls, *_):
            raise OSError

    with mock.patch.object(socket, "socket", Refusing):
        assert is_network_changed()


def test_a_trial_that_comes_as_litellm_has_loaded_does_not_overtake(monkeypatch):
    async def import_soon(_):
        await asyncio.sleep(0)
        return mock.Mock()

    monkeypatch.setattr(litellm_calls, "in_thread", import_soon)
    provider = LiteLLMSender(str)
    order = []

    async def trial(number):
        for _ in range(number):
            await asyncio.sleep(0)
        await provider.load()
        order.append(number)

    async def main():
        await asyncio.gather(*map(trial, range(10)))

    asyncio.run(main())
    assert order == list(range(10))
