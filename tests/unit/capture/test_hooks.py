"""What each HTTP client's hook hands to a capture, and what it makes of the decision."""

import asyncio
import gzip
import io
import queue
import socket
import sys
import threading
import urllib.request
from contextlib import contextmanager

import aiohttp
import httpx
import pytest
import requests

from pytest_stageflow.calls.wire import HttpResponse
from pytest_stageflow.capture.exchanges import HttpRequest, PassThrough
from pytest_stageflow.capture.guard import Guard
from pytest_stageflow.capture.in_process import hooks
from pytest_stageflow.capture.in_process.owners import App, responsible_apps, running_app
from pytest_stageflow.capture.in_process.watcher import Watcher
from pytest_stageflow.capture.options import CaptureOptions

FINE = HttpResponse(200, "text/plain", b"fine")


class Capture:
    probe = None

    def __init__(self, answer):
        self.answer = answer
        self.requests = []

    def decide_blocking(self, request):
        self.requests.append(request)
        return self.answer(request)

    async def decide(self, request):
        return self.decide_blocking(request)


def new_app(capture=None, *, is_offline=True, **options):
    guard = Guard(CaptureOptions(**options), is_offline=is_offline)
    return App(guard, lambda: capture)


@contextmanager
def seen(answer=lambda _: FINE, **options):
    capture = Capture(answer)
    with running_app(new_app(capture, **options)):
        yield capture.requests


@pytest.fixture(autouse=True)
def with_hooks(server, refusing_url):
    hooks.install()
    yield
    hooks.uninstall()


def by_httpx(url, body):
    return httpx.post(url, content=body, follow_redirects=True, verify=False).text


def by_requests(url, body):
    return requests.post(url, data=body).text


def by_urllib(url, body):
    return urllib.request.urlopen(url, body).read().decode()


def by_aiohttp(url, body):
    async def post():
        async with aiohttp.ClientSession() as session:
            # In a task of its own, which has none of this file's frames.
            return await (
                await asyncio.ensure_future(session._request("POST", url, data=body))
            ).text()

    return asyncio.run(post())


ERRORS = {
    by_httpx: httpx.TransportError,
    by_requests: requests.ConnectionError,
    by_urllib: ConnectionError,
    by_aiohttp: aiohttp.ClientConnectionError,
}
each_client = pytest.mark.parametrize("post", ERRORS)


@each_client
def test_a_request_comes_with_its_whole_body_and_the_users_line(post, refusing_url):
    with seen() as sent:
        assert post(f"{refusing_url}/refunds", io.BytesIO(b"order 7")) == "fine"
    assert sent[0].body == b"order 7"
    assert "test_hooks.py:" in sent[0].where


@each_client
def test_a_replayed_redirect_is_followed(post, refusing_url):
    def answer(request):
        moved = HttpResponse(303, "", b"", (("location", "/there"),))
        return FINE if request.url.endswith("/there") else moved

    with seen(answer) as sent:
        assert post(f"{refusing_url}/here", b"{}") == "fine"
    assert [request.method for request in sent] == ["POST", "GET"]


@each_client
def test_status_0_is_the_clients_own_connection_error(post, refusing_url):
    with seen(lambda _: HttpResponse(0, "", b"")), pytest.raises(ERRORS[post]):
        post(refusing_url, b"{}")


@each_client
def test_a_request_that_is_let_out_reports_its_response(post, server):
    server.answer = lambda _: "Done."
    pass_through = PassThrough(server.url, b"")
    with seen(lambda _: pass_through):
        text = post(f"{server.url}/refunds", b'{"model": "m"}')
    assert pass_through.response().body.decode() == text
    assert "server" in dict(pass_through.response().headers)


@each_client
def test_an_allowed_address_is_left_alone(post, server):
    server.answer = lambda _: "Done."
    with seen(allow=server.url.replace("http://127.0.0.1", "localhost")) as sent:
        assert "Done." in post(f"{server.url}/audit", b'{"model": "m"}')
    assert not sent


@pytest.mark.parametrize("session", [requests.Session, lambda: httpx.Client(verify=False)])
def test_a_replayed_cookie_is_sent_back(session, refusing_url):
    with seen(lambda _: HttpResponse(200, "", b"", (("set-cookie", "cart=7"),))) as sent:
        client = session()
        client.get(refusing_url)
        client.get(refusing_url)
    assert sent[1].header("Cookie") == "cart=7"


def test_a_gzip_request_is_read(refusing_url):
    with seen() as sent:
        requests.post(refusing_url, gzip.compress(b"text"), headers={"Content-Encoding": "gzip"})
    assert sent[0].body == b"text"


def test_an_upload_in_parts_is_read(refusing_url):
    with seen() as sent:
        httpx.post(refusing_url, files={"receipt": io.BytesIO(b"order 7")}, verify=False)
    assert b"order 7" in sent[0].body


def test_a_server_of_the_apps_own_process_is_not_the_outside():
    with seen() as sent, socket.create_server(("127.0.0.1", 0)) as own:
        socket.create_connection(own.getsockname()).close()
        by_urllib(f"http://127.0.0.1:{own.getsockname()[1]}", b"")
    assert sent[0].stays_live


def test_a_name_is_not_looked_up_on_a_replay(monkeypatch):
    """The event is raised by hand, so that no look-up is made even if the guard fails."""
    import sys

    with seen(), pytest.raises(ConnectionRefusedError, match=r'allow: \["db.invalid:5432"\]'):
        sys.audit("socket.getaddrinfo", "db.invalid", 5432, 0, 0, 0)


@pytest.mark.parametrize(("finishes_the_first", "owners"), [(False, 2), (True, 1)])
def test_a_worker_that_holds_two_jobs_works_for_both(finishes_the_first, owners):
    jobs, found = queue.Queue(), []

    def work():
        jobs.get()
        if finishes_the_first:
            jobs.task_done()
        jobs.get()
        found.extend(responsible_apps())

    worker = threading.Thread(target=work)
    worker.start()
    with running_app(new_app()):
        jobs.put("first")
        with running_app(new_app()):
            jobs.put("second")
            worker.join()
    assert len(found) == owners


def test_a_task_that_takes_another_trials_job_is_not_taken_for_its_own_trials():
    second = new_app()

    async def work(jobs):
        await jobs.get()
        return responsible_apps()

    async def run():
        jobs = asyncio.Queue()
        with running_app(new_app()):
            worker = asyncio.create_task(work(jobs))
            with running_app(second):
                jobs.put_nowait("job")
                return await worker

    assert second in asyncio.run(run())


def test_a_shared_workers_request_goes_to_the_next_trial_if_the_first_ends(refusing_url):
    def end(_):
        first.close()
        return HttpResponse(400, "text/plain", b"the trial has ended")

    first = new_app(Capture(end), is_offline=False)
    second = new_app(Capture(lambda _: FINE), is_offline=False)
    second.capture().note_untied = lambda _: None
    request = HttpRequest("GET", refusing_url, {}, b"")
    assert Watcher([first, second]).decide_blocking(request) == FINE


def test_import_hooks_of_earlier_runs_do_nothing(monkeypatch):
    """pytester puts them back when it restores `sys.meta_path`. They would pile up on the stack."""
    earlier = sys.meta_path[0]
    hooks.install()
    monkeypatch.delitem(sys.modules, "queue")
    assert earlier.find_spec("queue", None) is None
    assert sys.meta_path[0].find_spec("queue", None).name == "queue"
