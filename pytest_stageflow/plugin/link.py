"""How each process talks to the main one: about calls, and about results after an interruption."""

import contextlib
import threading
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from pytest_stageflow.scheduling import protocol
from pytest_stageflow.scheduling.broker import Broker

_SILENT_SECONDS = 1.0


class Running(NamedTuple):
    """Whether the sender runs trials, so that its results are worth waiting for after Ctrl-C."""

    is_on: bool


class Result(NamedTuple):
    """A finished result, sent ahead of its test report."""

    payload: str


ToHub = protocol.ToBroker | Running | Result
Send = Callable[[ToHub], None]
Deliver = Callable[[protocol.FromBroker], None]


class Hub:
    """The main process's end of every link. It is called from any thread.

    It passes messages on to the broker. It also keeps the results that are finished but not yet
    counted, each as the JSON of a `Payload`, so that Ctrl-C loses none.
    """

    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._changed = threading.Condition()
        self._results: dict[str, None] = {}
        self._awaited: set[str] = set()

    def connect(self, process: str, send: Deliver) -> Send:
        """Take a way to send to a process, and return the way for it to send here."""
        self._broker.connect(process, send)
        return partial(self._receive, process)

    def connect_worker(self, process: str, channel: Any) -> None:
        receive = self.connect(process, partial(_send_if_open, channel))
        channel.setcallback(lambda data: receive(protocol.decode(data, ToHub)))

    def disconnect(self, process: str) -> None:
        self._broker.disconnect(process)
        self._receive(process, Running(False))

    def _receive(self, process: str, message: ToHub) -> None:
        if isinstance(message, Result):
            self.keep(message.payload)
        elif isinstance(message, Running):
            with self._changed:
                if message.is_on:
                    self._awaited.add(process)
                else:
                    self._awaited.discard(process)
                self._changed.notify_all()
        else:
            self._broker.receive(process, message)

    def keep(self, result: str) -> None:
        with self._changed:
            self._results[result] = None
            self._changed.notify_all()

    def forget(self, result: str) -> None:
        with self._changed:
            self._results.pop(result, None)

    def uncounted(self) -> tuple[list[str], list[str]]:
        """The results, and the processes that may have had more.

        Waits while results keep coming, but not for a stuck worker or after a second Ctrl-C.
        """
        with self._changed:
            with contextlib.suppress(KeyboardInterrupt):
                while self._awaited and self._changed.wait(_SILENT_SECONDS):
                    pass
            return list(self._results), sorted(self._awaited)


class Link:
    """One process's line to the hub: direct in the main process, an execnet channel in a worker.

    Messages arrive on any thread.
    """

    def __init__(self, peer: Hub | Any) -> None:
        self.on_message: Deliver = lambda _: None
        self.stopped_by: protocol.StopCause | None = None  # why the broker has stopped the run
        if isinstance(peer, Hub):
            self.send = peer.connect("main", self._receive)
        else:
            self.send = partial(_send_if_open, peer)
            peer.setcallback(lambda data: self._receive(protocol.decode(data, protocol.FromBroker)))

    def _receive(self, message: protocol.FromBroker) -> None:
        if isinstance(message, protocol.Stop):
            self.stopped_by = message.cause
        self.on_message(message)


def _send_if_open(channel: Any, message: ToHub | protocol.FromBroker) -> None:
    with contextlib.suppress(OSError):
        channel.send(protocol.encode(message))
