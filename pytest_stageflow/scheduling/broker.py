"""The one place in a run that decides whether a call may start. `protocol.py` has its messages.

It imports nothing heavy, because a run under xdist starts it before it is known whether there
are suites.
"""

import threading
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from pytest_stageflow.core import clock
from pytest_stageflow.scheduling import protocol
from pytest_stageflow.scheduling.budget import Budget, TrialId
from pytest_stageflow.scheduling.pacing import Alarm, Pace
from pytest_stageflow.scheduling.protocol import FromBroker, Outcome, SlotRequest

# A process, and one of its tickets.
_SlotId = tuple[str, int]

# An endpoint's limit on calls in flight is cut by this factor when it reports a rate limit, and
# grows again with each answer.
_BACK_OFF = 0.7
_RECOVERY_PER_ANSWER = 0.25
_GIVE_UPS_IN_A_ROW = 20
_SIGNS_OF_A_DEAD_ADDRESS = 8
_SECONDS_TO_START_UP = 10.0


@dataclass
class Progress:
    """The run's calls so far. The broker writes it, and any thread may read it."""

    done: int = 0
    in_flight: int = 0
    retries: int = 0
    spent_usd: float = 0.0
    next_try: float = 0.0  # on the monotonic clock

    @property
    def is_waiting(self) -> bool:
        """Whether a call is in flight, or a retry is still due."""
        return self.in_flight > 0 or clock.monotonic() < self.next_try


@dataclass
class _Health:
    """One endpoint's adaptive concurrency limit and circuit breaker, under the broker's lock."""

    limit: float = float("inf")
    in_flight: int = 0
    back_offs: int = 0
    give_ups: int = 0
    has_answered: bool = False
    dead_signs: int = 0
    first_sign: float | None = None  # on the monotonic clock
    why_down: str = ""
    pace: Pace = field(default_factory=Pace)

    def end_call(self, outcome: Outcome, back_offs_at_start: int) -> None:
        # Calls that started before the last back-off say nothing about the new limit.
        if outcome.kind == "rate_limited" and back_offs_at_start == self.back_offs:
            self.limit = max(1.0, min(self.limit, self.in_flight) * _BACK_OFF)
            self.back_offs += 1
        self.in_flight -= 1
        self.pace.end_call(outcome, clock.monotonic())
        if outcome.kind == "answered":
            self.limit += _RECOVERY_PER_ANSWER
            self.give_ups, self.has_answered = 0, True
        elif outcome.kind == "gave_up":
            self.give_ups += 1
        if outcome.message_if_dead and not self.has_answered:
            self.dead_signs += 1
            self.first_sign = self.first_sign or clock.monotonic()
            has_had_time = clock.monotonic() - self.first_sign >= _SECONDS_TO_START_UP
            # Errors come back faster than answers do, so a call in flight may yet be answered.
            if self.dead_signs >= _SIGNS_OF_A_DEAD_ADDRESS and has_had_time and not self.in_flight:
                self.why_down = self.why_down or outcome.message_if_dead
        if outcome.kind == "down" or self.give_ups >= _GIVE_UPS_IN_A_ROW:
            self.why_down = self.why_down or outcome.message


class Broker:
    """Grants slots in the order asked, within the limits of the run, the suite and the endpoint.

    pytest's main process owns it. Its methods may be called from any thread, and they call the
    processes' `send` callbacks with the lock held, so those must not block.
    """

    def __init__(self, max_cost_usd: float | None) -> None:
        self.progress = Progress()
        self.on_first_call: Callable[[], None] = lambda: None
        self._budget = Budget(max_cost_usd)
        self._run_limit = 0  # the largest concurrency of any suite so far
        self._lock = threading.RLock()
        self._processes: dict[str, Callable[[FromBroker], None]] = {}
        self._waiting: dict[_SlotId, SlotRequest] = {}
        # With the number of back-offs that the endpoint had when the slot was granted.
        self._granted: dict[_SlotId, tuple[SlotRequest, int]] = {}
        self._keys_in_flight: set[str] = set()
        self._in_flight_by_suite: Counter[str] = Counter()
        self._health: defaultdict[str, _Health] = defaultdict(_Health)
        self._holders: set[str] = set()
        self._gathered: defaultdict[str, list[Any]] = defaultdict(list)
        self._stopped: protocol.StopCause | None = None
        self._alarm = Alarm(self._on_alarm)

    def connect(self, process: str, send: Callable[[FromBroker], None]) -> None:
        """Register a process, and the callback that delivers messages to it."""
        with self._lock:
            self._processes[process] = send

    def disconnect(self, process: str) -> None:
        """Free all that a process held, whether it finished or crashed."""
        with self._lock:
            self._processes.pop(process, None)
            for owner, ticket in [*self._waiting, *self._granted]:
                if owner == process:
                    self._release((owner, ticket), Outcome("unused"))
            self._budget.drop_process(process)
            self._hold(process, False)
            self._decide_waiting()

    def stop(self, cause: protocol.StopCause) -> None:
        """No call starts from now on."""
        with self._lock:
            if self._stopped != cause:
                self._stopped = cause
                self._broadcast(protocol.Stop(cause))

    def receive(self, process: str, message: protocol.ToBroker) -> None:
        """Act on a process's message, and then grant whatever has become possible."""
        with self._lock:
            match message:
                case protocol.Acquire(ticket, request):
                    self._waiting[process, ticket] = request
                    self._health[request.endpoint].pace.limit_to(request.rpm)
                    if not self._run_limit:
                        self.on_first_call()
                    self._run_limit = max(self._run_limit, request.concurrency)
                    if request.is_urgent and not self._stopped:
                        self._decide((process, ticket), request)
                case protocol.Release(ticket, outcome):
                    self._release((process, ticket), outcome)
                case protocol.EndTrial(trial):
                    self._budget.end_trial((process, trial))
                case protocol.Hold(is_on):
                    self._hold(process, is_on)
                case protocol.Gather():
                    self._gather(process, message)
            self._decide_waiting()

    def _gather(self, process: str, message: protocol.Gather) -> None:
        """Trials of one case may run in any worker. The last to end learns how all went."""
        self._gathered[message.topic].append(message.value)
        is_last = len(self._gathered[message.topic]) >= message.size
        values = self._gathered.pop(message.topic) if is_last else None
        if process in self._processes:
            self._processes[process](protocol.Gathered(message.ticket, values))

    def _hold(self, process: str, is_on: bool) -> None:
        was_held = bool(self._holders)
        self._holders = self._holders | {process} if is_on else self._holders - {process}
        if was_held != bool(self._holders):
            self._broadcast(protocol.Hold(not was_held))

    def _broadcast(self, message: FromBroker) -> None:
        for send in self._processes.values():
            send(message)

    def _on_alarm(self) -> None:
        with self._lock:
            self._alarm.cancel()
            self._decide_waiting()

    def _decide_waiting(self) -> None:
        if not self._waiting:
            self._alarm.cancel()
        for slot, request in list(self._waiting.items()):
            if self._stopped or len(self._granted) >= self._run_limit:
                return
            if slot in self._waiting:
                self._decide(slot, request)

    def _decide(self, slot: _SlotId, request: SlotRequest) -> None:
        """Grant or refuse the slot, unless it has to wait."""
        process, ticket = slot
        if process not in self._processes:
            return
        trial = _trial_of(slot, request)
        refusal = self._refusal(trial, request)
        if not refusal:
            if not request.is_urgent and self._must_wait(trial, request):
                return
            self._grant(slot, request)
        del self._waiting[slot]
        self._processes[process](protocol.Decision(ticket, refusal))

    def _refusal(self, trial: TrialId, request: SlotRequest) -> str:
        if why_down := self._health[request.endpoint].why_down:
            return why_down
        # The user's own code counts as free until money is spent, so a cap of 0 lets it run.
        seems_free = request.billing == "unknown" and not self._budget.spent(request.suite)
        if request.billing == "free" or seems_free:
            return ""
        return self._budget.refuse(trial, request.suite, request.max_cost_usd)

    def _must_wait(self, trial: TrialId, request: SlotRequest) -> bool:
        health = self._health[request.endpoint]
        suite_has_room = self._in_flight_by_suite[request.suite] < request.concurrency
        endpoint_has_room = health.in_flight + 1 <= health.limit
        if not (suite_has_room and endpoint_has_room) or request.key in self._keys_in_flight:
            return True
        # Under `-x` the older trials may be on hold, and waiting for them would never end.
        needs_money = request.billing != "free" and not self._holders
        if needs_money and self._budget.must_wait(trial, request.suite, request.max_cost_usd):
            return True
        next_start = health.pace.next_start
        if next_start <= clock.monotonic():
            return False
        # No message may come when the wait is over, so the alarm is set for then.
        self._alarm.ring_by(next_start)
        self.progress.next_try = max(self.progress.next_try, next_start)
        return True

    def _grant(self, slot: _SlotId, request: SlotRequest) -> None:
        health = self._health[request.endpoint]
        self._granted[slot] = (request, health.back_offs)
        health.in_flight += 1
        health.pace.start_call(clock.monotonic())
        self._in_flight_by_suite[request.suite] += 1
        self.progress.in_flight += 1
        self._budget.start_call(_trial_of(slot, request), request.suite)
        if request.key:
            self._keys_in_flight.add(request.key)

    def _release(self, slot: _SlotId, outcome: Outcome) -> None:
        self._waiting.pop(slot, None)
        if slot not in self._granted:
            return
        request, back_offs = self._granted.pop(slot)
        self._health[request.endpoint].end_call(outcome, back_offs)
        self._in_flight_by_suite[request.suite] -= 1
        self._keys_in_flight.discard(request.key)
        trial, is_answer = _trial_of(slot, request), outcome.kind == "answered"
        self._budget.end_call(trial, request.suite, outcome.cost_usd, is_answer=is_answer)
        if not request.trial:
            self._budget.end_trial(trial)
        self.progress.in_flight -= 1
        self.progress.spent_usd += outcome.cost_usd
        if is_answer:
            self.progress.done += 1
        elif outcome.kind in ("rate_limited", "retrying"):
            self.progress.retries += 1
            due = clock.monotonic() + outcome.wait_seconds
            self.progress.next_try = max(self.progress.next_try, due)


def _trial_of(slot: _SlotId, request: SlotRequest) -> TrialId:
    """To the budget, a call that belongs to no trial is a trial by itself."""
    process, ticket = slot
    return process, request.trial or f"call {ticket}"
