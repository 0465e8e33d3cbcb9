"""The gateway between a real client and a real server, with each call let out."""

import asyncio
import gzip
import json
import os
import ssl
from contextlib import asynccontextmanager
from types import SimpleNamespace

import aiohttp
import pytest
import trustme
from aiohttp import web
from yarl import URL

from pytest_stageflow.calls.wire import HttpResponse
from pytest_stageflow.capture.exchanges import PassThrough
from pytest_stageflow.capture.gateway.keys import has_foreign_key, refuse_hidden_base_urls
from pytest_stageflow.capture.gateway.server import Gateway
from pytest_stageflow.capture.gateway.upstreams import gateway_variables, upstreams_in
from pytest_stageflow.capture.guard import Guard
from pytest_stageflow.capture.options import CaptureOptions
from pytest_stageflow.capture.replay.stored import Aliases
from pytest_stageflow.core.errors import ModelDownError

STREAM = {"Content-Type": "text/event-stream"}


async def plain(request):
    return web.Response(text="fine")


@asynccontextmanager
async def opened(answer=plain, *, may_forward=True):
    seen = SimpleNamespace(requests=[], pass_throughs=[], gaps=[])

    async def provider(request):
        seen.requests.append((request, await request.clone(client_max_size=0).read()))
        return await answer(request)

    async def decide(request):
        seen.pass_throughs.append(PassThrough(request.url, request.body))
        return seen.pass_throughs[-1] if may_forward else None

    runner = web.ServerRunner(web.Server(provider, handler_cancellation=True))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    seen.host = f"127.0.0.1:{runner.addresses[0][1]}"
    environment = {"OPENAI_BASE_URL": f"http://{seen.host}/v1"}
    guard = Guard(CaptureOptions(), is_offline=not may_forward)
    gateway = Gateway(decide, seen.gaps.append, environment, guard)
    try:
        async with gateway, aiohttp.ClientSession() as client:
            seen.base = gateway.variables["OPENAI_BASE_URL"]
            yield client, seen
    finally:
        await runner.cleanup()


def in_a_loop(test):
    return lambda: asyncio.run(asyncio.wait_for(test(), 20))


@in_a_loop
async def test_only_its_own_address_answers_and_only_while_it_is_open():
    async with opened() as (client, seen):
        token = URL(seen.base).parts[1]
        assert (await client.get(seen.base.replace(token, "0" * len(token)))).status == 404
        assert (URL(seen.base).host, seen.requests) == ("127.0.0.1", [])
    async with aiohttp.ClientSession() as client:
        with pytest.raises(aiohttp.ClientConnectorError):
            await client.get(seen.base)


@in_a_loop
async def test_neither_a_path_nor_a_header_leads_elsewhere():
    async with opened() as (client, seen):
        for path in ("/../admin", "/%2e%2e/admin", "x/files", "@localhost/"):
            assert (await client.get(URL(seen.base + path, encoded=True))).status == 403
        assert (len(seen.gaps), seen.requests) == (4, [])
        await client.get(f"{seen.base}/files?a=%2F", headers={"Host": "localhost", "X-Own": "1"})
        ((request, _),) = seen.requests
        assert (request.host, request.raw_path) == (seen.host, "/v1/files?a=/")
        assert request.headers["X-Own"] == "1"


@in_a_loop
async def test_nobody_follows_a_redirect():
    async def moved(request):
        return web.Response(status=307, headers={"Location": f"http://{request.host}/v2"})

    async with opened(moved) as (client, seen):
        response = await client.post(seen.base)
        assert (response.status, len(seen.requests)) == (502, 1)
        assert "redirects" in seen.pass_throughs[0].ended.result(0)


@in_a_loop
async def test_large_bodies_and_gzip():
    body = b"0123456789" * 2_000_000

    async def packed(request):
        return web.Response(body=gzip.compress(body, 1), headers={"Content-Encoding": "gzip"})

    async with opened(packed) as (client, seen):
        sent = {"data": gzip.compress(body, 1), "headers": {"Content-Encoding": "gzip"}}
        received = await (await client.post(seen.base, expect100=True, **sent)).read()
        assert received == seen.requests[0][1] == seen.pass_throughs[0].response().body == body
        assert (await client.post(seen.base, **sent | {"data": b"not gzip"})).status == 400


@in_a_loop
async def test_a_stream_passes_as_it_comes_and_a_hang_up_ends_it():
    has_ended = asyncio.Event()

    async def endless(request):
        response = web.StreamResponse(headers=STREAM)
        await response.prepare(request)
        await response.write(b"data: 1\n\n")
        try:
            await asyncio.Event().wait()
        finally:
            has_ended.set()

    async with opened(endless) as (client, seen):
        response = await client.post(seen.base)
        assert await response.content.readline() == b"data: 1\n"
        response.close()
        await has_ended.wait()
        assert seen.pass_throughs[0].ended.result(0) == "CancelledError"


@in_a_loop
async def test_a_stream_that_breaks_off_is_broken_for_the_program_too():
    async def broken(request):
        response = web.StreamResponse(headers=STREAM)
        await response.prepare(request)
        await response.write(b"data: 1\n\n")
        request.transport.close()
        return response

    async with opened(broken) as (client, seen):
        with pytest.raises(aiohttp.ClientPayloadError):
            await (await client.post(seen.base)).read()
        assert seen.pass_throughs[0].ended.result(0)


@in_a_loop
async def test_the_users_proxy_carries_what_is_forwarded():
    async def let_out(request):
        return None

    async with opened() as (client, proxy):
        os.environ["http_proxy"] = f"http://{proxy.host}"
        environment = {"OPENAI_BASE_URL": "http://provider.invalid/v1"}
        guard = Guard(CaptureOptions(), is_offline=False)
        async with Gateway(let_out, print, environment, guard) as gateway:
            assert (await client.get(gateway.variables["OPENAI_BASE_URL"])).status == 200
        assert proxy.requests[0][0].host == "provider.invalid"


@pytest.mark.parametrize(("variable", "status"), [("NODE_EXTRA_CA_CERTS", 200), ("OTHER", 502)])
def test_it_trusts_the_authorities_that_the_app_does(tmp_path, variable, status):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")

    async def let_out(request):
        return None

    async def ask():
        runner = web.ServerRunner(web.Server(plain))
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=context).start()
        url = f"https://127.0.0.1:{runner.addresses[0][1]}/v1"
        environment = {"OPENAI_BASE_URL": url, variable: str(tmp_path / "ca.pem")}
        gateway = Gateway(let_out, print, environment, Guard(CaptureOptions(), is_offline=False))
        async with gateway, aiohttp.ClientSession() as client:
            response = await client.get(gateway.variables["OPENAI_BASE_URL"])
        await runner.cleanup()
        return response.status

    assert asyncio.run(ask()) == status


@in_a_loop
async def test_a_replay_forwards_nothing_at_all():
    async with opened(may_forward=False) as (client, seen):
        assert (await client.head(seen.base)).status == 200
        assert (await client.post(f"{seen.base}/files")).status == 400
        assert (seen.requests, len(seen.gaps)) == ([], 1)


@pytest.mark.parametrize(
    ("environment", "route", "path", "url"),
    [
        ({}, "openai_base_url", "/v1/responses", "https://api.openai.com/v1/responses"),
        ({}, "anthropic_base_url", "/messages", "https://api.anthropic.com/v1/messages"),
        ({}, "anthropic_base_url", ".localhost/", None),
        ({"OPENAI_API_BASE": "http://own/a/"}, "openai_base_url", "/a/b", "http://own/a/b"),
        ({"OLLAMA_HOST": "own"}, "ollama_host", "/api/chat", "http://own:11434/api/chat"),
    ],
)
def test_where_a_variable_leads(environment, route, path, url):
    assert upstreams_in(environment)[route].url_for(path) == url


@pytest.mark.parametrize(
    ("url", "headers", "is_foreign"),
    [
        ("https://api.openai.com/v1", {"Authorization": "Bearer sk-proj-a"}, False),
        ("https://api.openai.com/v1", {"Authorization": "Bearer sk-or-v1-a"}, True),
        ("https://api.anthropic.com", {"X-Api-Key": "sk-ant-a", "Authorization": "Bearer a"}, True),
        ("https://api.anthropic.com", {"X-Api-Key": "", "Authorization": "Bearer sk-ant-a"}, False),
        ("https://generativelanguage.googleapis.com/v1?key=a", {}, True),
        ("http://127.0.0.1:11434", {"Authorization": "Bearer a"}, False),
    ],
)
def test_whose_key_it_is(url, headers, is_foreign):
    assert has_foreign_key(url, headers) == is_foreign


@pytest.mark.parametrize(
    ("file", "word"),
    [
        (".env", "main.py"),
        ("evals/.env.local", "main.py"),
        ("evals/api/.env", "api/main.py"),
        ("evals/api/.env", "api.main:app"),
        ("evals/prod.env", "--env-file=prod.env"),
    ],
)
def test_a_base_url_that_only_an_env_file_has(tmp_path, file, word):
    (tmp_path / "evals/api").mkdir(parents=True)
    (tmp_path / "evals/api/main.py").touch()
    words, folders = ["run", word, "long" * 999], [tmp_path / "evals"]
    (tmp_path / file).write_text("OPENAI_BASE_URL=https://api.openai.com/v1/\nOLLAMA_HOST=")
    refuse_hidden_base_urls(words, folders, {})
    (tmp_path / file).write_text("export OPENAI_BASE_URL='http://own/v1'\r\n", "utf-8-sig")
    refuse_hidden_base_urls(words, folders, {"OPENAI_BASE_URL": "http://chosen/v1"})
    with pytest.raises(ModelDownError, match="--eval-env-file"):
        refuse_hidden_base_urls(words, folders, {})


def test_the_users_exceptions_from_a_proxy_are_kept():
    assert set(gateway_variables("", [], {"no_proxy": "own"}).values()) == {"own,127.0.0.1"}
    assert set(gateway_variables("", [], {"NO_PROXY": "*"}).values()) == {"*"}


@pytest.mark.parametrize("size", [1, 3, 7, 99])
def test_a_path_is_replaced_however_a_stream_cuts_it(size):
    text = "see /tmp/old/a, /tmp/older and /tmp/old"
    pieces = [text[start : start + size] for start in range(0, len(text), size)]
    events = [
        {"index": index, "text": piece, "thinking": piece} for piece in pieces for index in (0, 1)
    ]
    body = "".join(f"data: {json.dumps(event)}\n\n" for event in events).encode()
    aliases = Aliases({"trial": "/tmp/old"})
    aliases.in_request({"system": "You work in /tmp/old."})
    stored = aliases.in_response(HttpResponse(200, "text/event-stream", body))
    lines = Aliases({"trial": "/new"}).resolved(stored).body.decode().splitlines()
    replayed = [json.loads(line[6:]) for line in lines if line.startswith("data")][::2]
    assert "".join(event["text"] for event in replayed) == "see /new/a, /tmp/older and /new"
    assert "".join(event["thinking"] for event in replayed) == text
