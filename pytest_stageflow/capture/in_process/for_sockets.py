"""The guard on every connection that no HTTP hook has seen.

It is an audit hook, which Python never takes out. So it also holds for the threads that outlive a
run. It does nothing for code that works for no app.
"""

import errno
import functools
import re
import socket
import sys
import weakref
from collections import defaultdict
from contextlib import suppress
from typing import Any

from pytest_stageflow.capture import addresses
from pytest_stageflow.capture.exchanges import IN_TOOL, HttpRequest
from pytest_stageflow.capture.in_process.owners import (
    RUN,
    Function,
    Patches,
    responsible_apps,
    users_line,
)
from pytest_stageflow.core.threads import IN_ENGINE

_EVENTS = {"socket.bind", "socket.connect", "socket.sendto", "socket.sendmsg", "socket.getaddrinfo"}
_REQUEST_LINE = re.compile(rb"([A-Z]+) (/\S*) HTTP/1")
_NUMERIC = re.compile(r"[\d.]*|.*:.*")
_NO_SERVICE = re.compile(r".*/pymp-.*|@listener-.*|/dev/log")  # multiprocessing's, and syslog

_bound: weakref.WeakSet[socket.socket] = weakref.WeakSet()
_names: defaultdict[str, dict[str, None]] = defaultdict(dict)  # of hosts, by IP address


def patches(module: Any) -> Patches:
    _add_audit_hook()
    return [(module, "getaddrinfo", _on_look_up)]


def forget_servers() -> None:
    _bound.clear()


@functools.cache
def _add_audit_hook() -> None:
    sys.addaudithook(_audit)


def _on_look_up(getaddrinfo: Function, /, host: Any, *args: Any, **named: Any) -> Any:
    """A socket is given an IP address, and the user knows the host by its name."""
    found = getaddrinfo(host, *args, **named)
    if _is_remote_name(_text(host)):
        for *_, address in found:
            _names[address[0]][_text(host)] = None
    return found


def is_served_here(host: str, port: int | None) -> bool:
    """Whether the user's code in this very process listens at the address."""
    if port is not None and host not in (*addresses.LOOPBACK, "0.0.0.0"):
        return False
    for each in list(_bound):
        with suppress(OSError):  # it has been closed
            own_host, own_port = _address(each.getsockname())
            if own_port == port and (port is not None or own_host == host):
                return True
    return False


def check_connection(host: str, port: int | None) -> None:
    """Raises ConnectionRefusedError if the running code may not connect there."""
    apps = responsible_apps()
    if not apps or is_served_here(host, port):
        return
    names = [host, *_names.get(host, ())]
    if any(apps[0].guard.allows(name, port) for name in names):
        return
    is_model = addresses.is_model_host(names[-1], port)
    if is_model:
        apps[0].postpone()
    elif IN_TOOL.get():
        return  # a replay does not run the named function that opens it
    if apps[0].has_ended and not addresses.is_telemetry_host(names[-1], port):
        what = f"a connection to {addresses.place_of(names[-1], port, users_line())}"
        problem = apps[0].late_refusal(what, is_model_call=is_model)
    else:
        problems = [app.guard.refusal_of(names[-1], port, users_line()) for app in apps]
        problem = problems[0]
    if problem:
        raise ConnectionRefusedError(errno.ECONNREFUSED, f"pytest-stageflow: {problem}")


def _check_unread_request(connection: Any, data: Any) -> None:
    """A request that is made with `http.client` itself, as httplib2 does, cannot be held."""
    apps = responsible_apps()
    options = apps[0].guard.options if apps else None
    line = _REQUEST_LINE.match(data) if isinstance(data, bytes) else None
    if options is None or not options.tools or line is None or IN_TOOL.get():
        return
    host, port, method = connection.host, connection.port, line[1].decode()
    scheme = "https" if connection.default_port == 443 else "http"
    url = f"{scheme}://{addresses.written(host, port)}{line[2].decode()}"
    is_a_service = not (
        options.allows(host, port)
        or is_served_here(host, port)
        or addresses.is_model_host(host, port)
        or addresses.is_telemetry(method, url, "")
    )
    if options.names(HttpRequest(method, url, {}, b"")) or (is_a_service and method != "GET"):
        what = f"a {method} to {addresses.place_of(host, port, users_line())}"
        problem = f"the app made {what} with http.client, which capture can neither hold nor show"
        fix = "name the function that makes it in capture.tools, or use httpx, requests or urllib"
        refusal = apps[0].guard.note("refusal", f"{problem}\n  fix: {fix}")
        raise ConnectionRefusedError(errno.ECONNREFUSED, f"pytest-stageflow: {refusal}")


def _audit(event: str, args: tuple[Any, ...]) -> None:
    if event == "http.client.send":
        _check_unread_request(*args)
    if event not in _EVENTS:
        return
    if event == "socket.bind":
        is_users = not RUN.has_ended and (not IN_ENGINE.get() or responsible_apps())
        if is_users and isinstance(args[0], socket.socket):
            _bound.add(args[0])
    elif event == "socket.getaddrinfo":
        # With no network the look-up would fail, and the app could hide that before it connects.
        host, port = _text(args[0]), _text(args[1])
        is_offline = any(app.guard.is_offline for app in responsible_apps())
        if is_offline and _is_remote_name(host) and port.isdigit() and int(port):
            check_connection(host, int(port))
    elif args[1] is not None:
        host, number = _address(args[1])
        if host and not _NO_SERVICE.fullmatch(host):
            check_connection(host, number)


def _address(given: Any) -> tuple[str, int | None]:
    if not isinstance(given, tuple):
        return _text(given).replace("\0", "@"), None  # a Unix socket
    if not isinstance(given[0], str | bytes):
        return "", None  # such as netlink, which reaches only the kernel
    return _text(given[0]) or "127.0.0.1", given[1]


def _is_remote_name(host: str) -> bool:
    return host not in addresses.LOOPBACK and not _NUMERIC.fullmatch(host)


def _text(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value or "")
