"""On a replay, a proxy that refuses what other processes would send around the gateway."""

import select
import socket
import threading
from collections.abc import Iterable, Mapping
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any
from urllib.parse import urlsplit

from pytest_stageflow.calls.wire import HttpResponse
from pytest_stageflow.capture.addresses import LOOPBACK, host_and_port, is_among, written
from pytest_stageflow.capture.exchanges import HttpRequest, headers_of, refusal
from pytest_stageflow.capture.gateway.upstreams import (
    cloud_upstreams,
    gateway_variables,
    replay_keys,
    upstreams_in,
)
from pytest_stageflow.capture.guard import Guard
from pytest_stageflow.core.threads import IN_ENGINE

_PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy")
_CHILD_CALLED = (
    "a child process of the app called a model, and such calls are not recorded\n"
    '  fix: run the app as a "command" target, where they are'
)


class Proxy:
    """Its server starts when its address is first needed. Any thread may use it.

    `who` names the processes in messages.
    """

    def __init__(self, guard: Guard, who: str) -> None:
        self.guard = guard
        self.who = who
        self.own_addresses: list[str] = []  # the gateway's, and a service's own
        self._server: ThreadingTCPServer | None = None
        self._lock = threading.Lock()

    @property
    def is_open(self) -> bool:
        return self._server is not None

    def variables(self, own_ports: Iterable[int] = ()) -> dict[str, str]:
        """Those that lead a program here for all but these ports of loopback."""
        self.own_addresses += [written("127.0.0.1", port) for port in own_ports]
        exempt = ",".join(dict.fromkeys(self.own_addresses))
        variables = dict.fromkeys(_PROXY_VARIABLES, self._address())
        return variables | {"NO_PROXY": exempt, "no_proxy": exempt, "NODE_USE_ENV_PROXY": "1"}

    def child_variables(self, given: Mapping[str, str]) -> dict[str, str]:
        """For a process that a function starts. Its base URLs lead here too, and it has no key."""
        upstreams = [*upstreams_in(given).values(), *cloud_upstreams().values()]
        closed = [each for each in upstreams if not self.guard.allows(*host_and_port(each.origin))]
        variables = replay_keys([], given) | gateway_variables(self._address(), closed, given)
        if self.guard.options is None:
            return variables
        return variables | self.variables([host_and_port(self._address())[1]])

    def close(self) -> None:
        with self._lock:
            server, self._server = self._server, None
        if server is not None:
            with suppress(OSError):  # this wakes its thread
                socket.socket.shutdown(server.socket, socket.SHUT_RDWR)
            server.server_close()

    def _address(self) -> str:
        with self._lock:
            if self._server is None:
                token = IN_ENGINE.set(True)  # so that the guard does not take it for the app's
                server = self._server = _Server(("127.0.0.1", 0), _Handler)
                IN_ENGINE.reset(token)
                server.proxy = self
                threading.Thread(target=server.serve_until_closed, daemon=True).start()
            return f"http://127.0.0.1:{self._server.server_address[1]}"


class _Server(ThreadingTCPServer):
    proxy: Proxy
    request_queue_size = 128
    daemon_threads = True

    def serve_until_closed(self) -> None:
        IN_ENGINE.set(True)
        with suppress(OSError):
            while True:
                self.process_request(*self.get_request())

    def handle_error(self, *_: Any) -> None:
        pass  # a program may hang up at any time


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    rbufsize = 0  # or the start of what is to be relayed would stay in a buffer

    def _answer(self) -> None:
        IN_ENGINE.set(True)
        proxy, guard = self.server.proxy, self.server.proxy.guard
        url = f"https://{self.path}" if self.command == "CONNECT" else self.path
        host, port = host_and_port(url)
        if not host or (host in LOOPBACK and port == self.server.server_address[1]):
            self._respond(refusal(guard.note("refusal", _CHILD_CALLED)))
        elif guard.allows(host, port) or is_among(proxy.own_addresses, host, port):
            self._relay(host, port)  # curl reads no ports in NO_PROXY, and so comes here
        else:
            response = guard.screen(HttpRequest(self.command, url, dict(self.headers), b""))
            if not isinstance(response, HttpResponse):
                response = refusal(guard.refusal_of(host, port, who=proxy.who))
            elif self.command == "CONNECT":
                response = refusal("telemetry is dropped on a replay")
            self._respond(response)

    do_CONNECT = do_DELETE = do_GET = do_HEAD = do_OPTIONS = _answer
    do_PATCH = do_POST = do_PUT = _answer

    def _respond(self, response: HttpResponse) -> None:
        self.send_response(response.status)
        for name, value in headers_of(response):
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(response.body)
        # To close on a body that has not been read would reset the connection.
        self.connection.shutdown(socket.SHUT_WR)
        while self.connection.recv(2**16):
            pass

    def _relay(self, host: str, port: int) -> None:
        with socket.create_connection((host, port)) as server:
            if self.command == "CONNECT":
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            else:
                del self.headers["Connection"]
                self.headers["Connection"] = "close"  # the next request may be for another host
                path = urlsplit(self.path)._replace(scheme="", netloc="").geturl() or "/"
                lines = [f"{name}: {value}" for name, value in self.headers.items()]
                head = "\r\n".join([f"{self.command} {path} HTTP/1.1", *lines, "", ""])
                server.sendall(head.encode("latin-1"))
            other = {self.connection: server, server: self.connection}
            while True:
                source = select.select(list(other), [], [])[0][0]
                if not (data := source.recv(2**16)):
                    return
                other[source].sendall(data)

    def log_message(self, *_: Any) -> None:
        pass
