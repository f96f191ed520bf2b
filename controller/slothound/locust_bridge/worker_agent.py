"""A worker's side of the protocol: it takes the controller's commands, runs the users, and sends their records back."""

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
from slothound.clients.kinds import KINDS, LlmUser
from slothound.clients.request_record import outside_text
from slothound.clients.runtime import ClientRuntime
from slothound.clients.timers import SLACK_S
from slothound.clients.worker_attempt import WorkerAttempt
from slothound.clients.worker_health import WorkerHealthSampler
from slothound.errors import SlothoundError
from slothound.records import worker_messages as messages
from slothound.records.worker_messages import Acknowledgement, AttemptPlan, RecordBatch, StartLoad, StopLoad
from slothound.scenario.prompts.prompt_file import PromptEntry

FLUSH_S = 0.4
GAPS_EVERY = 10  # batches
SPAWN_TOGETHER = 4  # users; then the loop turns, so that the first answers are read on time
REACH_S = 5
SILENT_STREAM_S = 1  # a stream that has begun counts as waiting after a gap this long
_COMMANDS = msgspec.msgpack.Decoder(messages.Ping | AttemptPlan | StartLoad | StopLoad)


class WorkerAgent:
    """There is one for each Locust environment that runs users, at `environment.slothound`."""

    def __init__(
        self, environment: Environment, tag: str = "", own_classes: Mapping[str, type[LlmUser[Any]]] | None = None
    ) -> None:
        """`tag` tells the controller which of its own processes this is.

        `own_classes` run the clients of their names, in place of the built-in class of their kind.
        """
        assert environment.runner
        self._environment, self._runner = environment, environment.runner
        self._tag = tag
        self._own_classes = own_classes or {}
        self._prompt_files: dict[str, list[PromptEntry]] = {}
        self.runtimes: dict[str, ClientRuntime] = {}
        self._attempt: WorkerAttempt | None = None
        self._reached = ""
        self._spawning = False
        self._error: str | None = None
        self._sequence = count()
        self._health_sampler: WorkerHealthSampler | None = None
        self._greenlets: list[gevent.Greenlet[Any, None]] = []
        self._scheduled = Group()  # kept out of Locust's count of users, which its dispatcher keeps topped up
        environment.slothound = self  # type: ignore[attr-defined]
        self._runner.register_message(messages.TO_WORKER, self._on_command, concurrent=True)

    def report_error(self, error: BaseException) -> None:
        logging.getLogger(__name__).error("A user raised", exc_info=error)
        self._error = outside_text(f"{type(error).__name__}: {error}")
        if self._attempt:
            self._attempt.batch_due.set()

    def _on_command(self, msg: Message, **_: object) -> None:
        if msg.data["version"] != __version__:
            self.send(None)
            return
        command, error = _COMMANDS.decode(msg.data["body"]), None
        try:
            if isinstance(command, AttemptPlan):
                self._prepare(command)
            elif isinstance(command, StartLoad):
                self._start(command)
            elif isinstance(command, StopLoad):
                self.stop()
        except SlothoundError as failure:
            error = str(failure)
        except (OSError, gevent.Timeout) as failure:
            cause = failure if isinstance(failure, OSError) else f"no answer in {REACH_S} s"
            error = f"it cannot reach {command.url if isinstance(command, AttemptPlan) else 'the server'} ({cause})"
        except Exception as failure:  # with no answer, the controller would wait and then take the worker for lost
            logging.getLogger(__name__).exception("A command failed")
            error = outside_text(f"it raised {type(failure).__name__}: {failure}")
        self.send(Acknowledgement(command.number, clock.now(), error))

    def send(self, reply: messages.Hello | Acknowledgement | RecordBatch | None) -> None:
        message = {"version": __version__, "tag": self._tag, "body": msgspec.msgpack.encode(reply)}
        self._runner.send_message(messages.TO_CONTROLLER, message)

    def _prepare(self, plan: AttemptPlan) -> None:
        self.stop()
        self._prompt_files |= plan.prompt_files
        attempt = WorkerAttempt(plan, self._prompt_files)
        self.runtimes = {name: ClientRuntime(attempt, name) for name in plan.shares}
        if self.runtimes and self._reached != plan.url:
            with gevent.Timeout(REACH_S):
                next(iter(self.runtimes.values())).connector.connect().close()
            self._reached = plan.url
        self._environment.user_classes = [
            self._own_classes.get(name) or type(name, (KINDS[client.kind],), {})
            for name, client in attempt.scenario.clients.items()
        ]
        self._attempt, self._sequence, self._error = attempt, count(), None

    def _start(self, command: StartLoad) -> None:
        assert self._attempt
        gc.freeze()  # a full collection over every imported module would hold up all the streams
        self._attempt.start(command)
        self._health_sampler = WorkerHealthSampler(self._attempt)
        self._spawning = True
        self._greenlets = [gevent.spawn(self._flush_regularly, self._attempt), gevent.spawn(self._spawn, self._attempt)]

    def _spawn(self, attempt: WorkerAttempt) -> None:
        """Takes the clients in turn, so that none is always first in the server's queue."""
        classes = self._environment.user_classes_by_name
        runtimes = [each for each in self.runtimes.values() if not (attempt.manual and each.client.closed_loop)]
        rounds = zip_longest(*([runtime.name] * runtime.share.users for runtime in runtimes))
        for number, name in enumerate(filter(None, chain.from_iterable(rounds)), 1):
            classes[name](self._environment).start(self._scheduled if attempt.manual else self._runner.user_greenlets)
            if number % SPAWN_TOGETHER == 0:
                gevent.sleep(0 if SLACK_S else 1e-4)
        self._spawning = False
        self._runner.user_greenlets.join()
        attempt.batch_due.set()

    def _flush_regularly(self, attempt: WorkerAttempt) -> None:
        while True:
            left_s = attempt.window_end_at - monotonic()
            attempt.batch_due.wait(min(FLUSH_S, left_s + 1e-3) if left_s > 0 else FLUSH_S)
            attempt.batch_due.clear()
            self._flush(attempt, last=False)

    def _flush(self, attempt: WorkerAttempt, *, last: bool) -> None:
        assert self._health_sampler
        batch = RecordBatch(attempt.plan.cell, attempt.plan.attempt, next(self._sequence), [], error=self._error)
        now, tested = monotonic(), bool(attempt.scenario.gates)  # a sequential test needs each first token at once
        for request in attempt.in_flight.values():
            if (stream := request.stream) and stream.response.sent_at:
                batch.parked += stream.parked
                attempt.frames += stream.take_progress()
                waited_s = stream.response.waiting_s(now)
                if waited_s is not None and (waited_s >= SILENT_STREAM_S or not stream.tokens):
                    batch.waiting[request.request_id] = waited_s
                # Live views hear of a stream in each second of its silence, and when that ends.
                was_s, request.reported_silence_s = request.reported_silence_s, int(waited_s or 0)
                news = was_s != int(waited_s or 0) or (tested and not request.reported_token)
                if not request.reported or stream.options.paced or (stream.tokens and news):
                    (batch.reading if request.reported else batch.started).append(request.in_flight())
        asking = (self._spawning or self._runner.user_count > batch.parked) and not attempt.exhausted
        batch.finished = not asking and len(attempt.in_flight) == batch.parked
        batch.drained, batch.frames, batch.longest_prompts = attempt.drained, attempt.frames, attempt.longest_prompts
        batch.health = self._health_sampler.take()
        batch.gaps = attempt.take_gaps() if last or batch.sequence % GAPS_EVERY == 0 else []
        batch.ended, attempt.ended = attempt.ended, []
        batch.traces, attempt.traces = attempt.traces, {}
        self.send(batch)

    def stop(self) -> None:
        """Cuts what is in flight, and sends the last batch."""
        attempt, self._attempt = self._attempt, None
        gevent.killall(self._greenlets)
        gevent.killall([*self._runner.user_greenlets, *self._scheduled])
        for runtime in self.runtimes.values():
            runtime.close()
        if attempt and self._health_sampler:
            self._health_sampler.stop()
            self._flush(attempt, last=True)
        self._health_sampler = None
        gc.unfreeze()
