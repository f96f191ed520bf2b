"""A worker's side of the protocol: it takes the controller's orders, runs the users, and sends their records back."""

import gc
import logging
from collections.abc import Mapping
from itertools import chain, count, zip_longest
from time import monotonic
from typing import Any

import gevent
import msgspec
from gevent.pool import Group
from locust.env import Environment
from locust.rpc import Message

from slothound import __version__, clock
from slothound.errors import SlothoundError
from slothound.results.messages import TO_CONTROLLER, TO_WORKER, Batch, Done, Ping, Plan, Start, Stop
from slothound.results.records import Request
from slothound.scenario.prompt_file import Entry
from slothound.users.figures import outside_text
from slothound.users.kinds import KINDS, LlmUser
from slothound.users.role import Role
from slothound.users.shift import Shift
from slothound.users.timers import SLACK_S
from slothound.users.vitals import Vitals

FLUSH_S = 0.4
GAPS_EVERY = 10  # batches
SPAWN_TOGETHER = 4  # users; then the loop turns, so that the first answers are read on time
REACH_S = 5
SILENT_STREAM_S = 1  # a stream that has begun counts as waiting after a gap this long
_ORDERS = msgspec.msgpack.Decoder(Ping | Plan | Start | Stop)


class Station:
    """There is one for each Locust environment that runs users, at `environment.slothound`."""

    def __init__(
        self, environment: Environment, tag: str = "", own_classes: Mapping[str, type[LlmUser[Any]]] | None = None
    ) -> None:
        """`tag` tells the controller which of its own processes this is.

        `own_classes` play the clients of their names, in place of the built-in class of their kind.
        """
        assert environment.runner
        self._environment, self._runner = environment, environment.runner
        self._tag = tag
        self._own_classes = own_classes or {}
        self._prompt_files: dict[str, list[Entry]] = {}
        self._roles: dict[str, Role] = {}
        self._shift: Shift | None = None
        self._reached = ""
        self._spawning = False
        self._error: str | None = None
        self._sequence = count()
        self._vitals: Vitals | None = None
        self._greenlets: list[gevent.Greenlet[Any, None]] = []
        self._scheduled = Group()  # kept out of Locust's count of users, which its dispatcher keeps topped up
        environment.slothound = self  # type: ignore[attr-defined]
        self._runner.register_message(TO_WORKER, self._on_order, concurrent=True)

    def role(self, name: str) -> Role:
        return self._roles[name]

    def report_error(self, error: BaseException) -> None:
        logging.getLogger(__name__).error("A user raised", exc_info=error)
        self._error = outside_text(f"{type(error).__name__}: {error}")
        if self._shift:
            self._shift.news.set()

    def _on_order(self, msg: Message, **_: object) -> None:
        if msg.data["version"] != __version__:
            self._send(None)
            return
        order, error = _ORDERS.decode(msg.data["body"]), None
        try:
            if isinstance(order, Plan):
                self._prepare(order)
            elif isinstance(order, Start):
                self._start(order)
            elif isinstance(order, Stop):
                self.stop()
        except SlothoundError as failure:
            error = str(failure)
        except (OSError, gevent.Timeout) as failure:
            cause = failure if isinstance(failure, OSError) else f"no answer in {REACH_S} s"
            error = f"it cannot reach {order.url if isinstance(order, Plan) else 'the server'} ({cause})"
        self._send(Done(order.number, clock.now(), error))

    def _send(self, reply: Done | Batch | None) -> None:
        self._runner.send_message(
            TO_CONTROLLER, {"version": __version__, "tag": self._tag, "body": msgspec.msgpack.encode(reply)}
        )

    def _prepare(self, plan: Plan) -> None:
        self.stop()
        self._prompt_files |= plan.prompt_files
        shift = Shift(plan, self._prompt_files)
        self._roles = {name: Role(shift, name) for name in plan.shares}
        if self._roles and self._reached != plan.url:
            with gevent.Timeout(REACH_S):
                next(iter(self._roles.values())).connector.connect().close()
            self._reached = plan.url
        self._environment.user_classes = [
            self._own_classes.get(name) or type(name, (KINDS[client.kind],), {})
            for name, client in shift.scenario.clients.items()
        ]
        self._shift, self._sequence, self._error = shift, count(), None

    def _start(self, order: Start) -> None:
        assert self._shift
        gc.freeze()  # a full collection over every imported module would hold up all the streams
        self._shift.start(order)
        self._vitals = Vitals(self._shift)
        self._spawning = True
        self._greenlets = [gevent.spawn(self._flush_regularly, self._shift), gevent.spawn(self._spawn, self._shift)]

    def _spawn(self, shift: Shift) -> None:
        """Takes the clients in turn, so that none is always first in the server's queue."""
        classes = self._environment.user_classes_by_name
        roles = [role for role in self._roles.values() if not (shift.manual and role.client.closed_loop)]
        turns = zip_longest(*([role.name] * role.share.users for role in roles))
        for number, name in enumerate(filter(None, chain.from_iterable(turns)), 1):
            classes[name](self._environment).start(self._scheduled if shift.manual else self._runner.user_greenlets)
            if number % SPAWN_TOGETHER == 0:
                gevent.sleep(0 if SLACK_S else 1e-4)
        self._spawning = False
        self._runner.user_greenlets.join()
        shift.news.set()

    def _flush_regularly(self, shift: Shift) -> None:
        while True:
            left_s = shift.window_end_at - monotonic()
            shift.news.wait(min(FLUSH_S, left_s + 1e-3) if left_s > 0 else FLUSH_S)
            shift.news.clear()
            self._flush(shift, last=False)

    def _flush(self, shift: Shift, *, last: bool) -> None:
        assert self._vitals
        started: list[Request] = []
        reading: list[Request] = []
        waiting: dict[int, float] = {}
        parked, now = 0, monotonic()
        for call in shift.calls.values():
            if (stream := call.stream) and stream.sent_at:
                parked += stream.parked
                shift.frames += stream.take_progress()
                waited_s = stream.waiting_s(now)
                if waited_s is not None and (waited_s >= SILENT_STREAM_S or not stream.tokens):
                    waiting[call.seed] = waited_s
                fell_silent = call.seed in waiting and stream.tokens and not call.reported_tokens
                if not call.reported or call.role.paced or fell_silent:
                    (reading if call.reported else started).append(call.in_flight())
        sequence = next(self._sequence)
        asking = (self._spawning or self._runner.user_count > parked) and not shift.exhausted
        finished = not asking and len(shift.calls) == parked
        batch = Batch(
            shift.plan.cell,
            shift.plan.attempt,
            sequence,
            shift.ended,
            started,
            reading,
            self._vitals.take(),
            shift.take_gaps() if last or sequence % GAPS_EVERY == 0 else [],
            shift.traces,
            shift.drained,
            finished,
            shift.frames,
            parked,
            self._error,
            waiting,
            shift.longest_prompts,
        )
        shift.ended, shift.traces = [], {}
        self._send(batch)

    def stop(self) -> None:
        """Cuts what is in flight, and sends the last batch."""
        shift, self._shift = self._shift, None
        gevent.killall(self._greenlets)
        gevent.killall([*self._runner.user_greenlets, *self._scheduled])
        for role in self._roles.values():
            role.close()
        if shift and self._vitals:
            self._vitals.stop()
            self._flush(shift, last=True)
        self._vitals = None
        gc.unfreeze()
