import msgspec
import pytest
from pytest import approx

from support.synthetic_records import T0, SyntheticAttempt

TIMED = {"server_prefill_s": 0.19, "server_decode_s": 2.0}
ONE_READ = {"ttft": 2.2, "total": 2.201, "token_reads": 1}
CASES = {
    "healthy": ("healthy", TIMED),
    "healthy without timings": ("healthy", {}),
    "fast frames share reads": ("healthy", {**TIMED, "total": 0.25, "server_decode_s": 0.05, "token_reads": 9}),
    "queue": ("queue", {**TIMED, "ttft": 3.2, "total": 5.2}),
    "queue without timings": ("queue", {"ttft": 3.2, "total": 5.2}),
    "queue that nobody gets through": ("queue", {"ttft": None, "outcome": "timed_out"}),
    "prefill": ("prefill", {**TIMED, "ttft": 3.2, "total": 5.2, "server_prefill_s": 3.19}),
    "stalls": ("stalls", {**TIMED, "stalls": 1, "stalled_s": 1.5, "gap_max_s": 1.5}),
    "proxy holds it all": ("proxy", {**TIMED, **ONE_READ}),
    "proxy holds 4 kB at a time": ("proxy", {**TIMED, "ttft": 0.5, "token_reads": 6}),
    "one read without timings": ("unknown", ONE_READ),
    "slow start without timings": ("unknown", {"ttft": 3.2, "total": 5.2}),
    "parser": ("parser", {**TIMED, "parse_wait_s": 2.0, "held_peak_bytes": 24_000}),
    "consumer": ("consumer", {**TIMED, "total": 8, "render_s": 7.5, "token_reads": 5, "unread_peak_bytes": 9000}),
    "still rendering after the close": ("consumer", {**TIMED, "render_s": 5, "token_reads": 5}),
    "cheap rendering": ("healthy", {**TIMED, "render_s": 0.1}),
    "all fail": ("failing", {**TIMED, "outcome": "server_error"}),
    "all are refused": ("failing", {"ttft": None, "outcome": "rejected"}),
    "all go silent": ("hanging", {"outcome": "timed_out", "reason": "gap"}),
    "still silent at the end": ("hanging", {"outcome": "cut", "total": 60, "last_token_at": T0 + 1}),
    "no token by the end": ("waiting", {"outcome": "cut", "total": 60, "ttft": None}),
    "its own time limit": ("timeouts", {"outcome": "timed_out", "reason": "total"}),
    "a twentieth of the answer": ("incomplete", {**TIMED, "asked_tokens": 2000}),
    "too short": ("unknown", {"tokens": 2}),
}


@pytest.mark.parametrize(("cause", "request_"), CASES.values(), ids=CASES)
def test_each_cause_is_told_from_the_others(cause, request_):
    attempt = SyntheticAttempt().user(**request_).poll(queued=lambda at: 3 if cause == "queue" else 0)
    assert attempt.cell().clients["chat"].diagnosis.cause == cause


@pytest.mark.parametrize(("total", "cause"), [(20, "consumer"), (2.2, "healthy")])
def test_a_lazy_reader_is_blamed_only_when_it_falls_behind(total, cause):
    attempt = SyntheticAttempt({"clients": {"chat": {"kind": "lazy"}}}).user(total=total, **TIMED)
    assert attempt.cell().clients["chat"].diagnosis.cause == cause


@pytest.mark.parametrize(("every", "cause"), [(0.5, "failing"), (5, "failing"), (30, "healthy")])
def test_a_client_is_not_healthy_on_the_few_requests_that_get_through(every, cause):
    attempt = SyntheticAttempt().user(every=0.5, **TIMED).user(every=every, ttft=None, outcome="rejected")
    assert attempt.cell().clients["chat"].diagnosis.cause == cause


def test_a_sound_buffered_client_has_no_diagnosis():
    assert SyntheticAttempt({"clients": {"chat": {"kind": "buffered"}}}).user().cell().clients["chat"].diagnosis is None


def split(kind="fast", **request):
    attempt = SyntheticAttempt({"clients": {"chat": {"kind": kind}}})
    attempt.request(at=1, **request)
    found = attempt.cell().clients["chat"].time_split
    return found and {name: value for name, value in msgspec.structs.asdict(found).items() if abs(value) > 0.005}


def test_the_parts_of_a_request():
    before = {"due_at": T0, "retrieval_s": 0.7, "connect_s": 0.2, "start_lag_s": 0.1}
    expected = {"retrieval_s": 0.7, "connect_s": 0.2, "queue_s": 1, "prefill_s": 0.19, "decode_s": 2, "delivery_s": 0.3}
    assert split(ttft=1.19, total=3.49, **before, **TIMED) == approx({"n": 1, "client_s": 0.1, **expected}, abs=1e-4)


@pytest.mark.parametrize(
    ("kind", "request_", "expected"),
    [
        ("fast", {"ttft": 2.19, "total": 2.19}, {"delivery_s": 2}),
        ("fast", {"ttft": 0.19, "total": 2.19, "parse_wait_s": 2, "held_peak_bytes": 24_000}, {"client_s": 2}),
        ("buffered", {"total": 3.19}, {"queue_s": 1, "decode_s": 2}),
        ("lazy", {"ttft": 0.19, "total": 20.19}, {"decode_s": 2, "client_s": 18}),
    ],
)
def test_time_beyond_the_servers_goes_to_its_cause(kind, request_, expected):
    assert split(kind, **request_, **TIMED) == approx({"n": 1, "prefill_s": 0.19, **expected}, abs=1e-4)


def test_no_split_without_timings():
    assert split() is None


def test_a_slow_renderers_time_can_be_reconciled_with_its_total():
    attempt = SyntheticAttempt()
    attempt.request(at=0, total=5.2, render_s=7.5, paced=True, unread_peak_bytes=19_600, **TIMED)
    attempt.request(at=28, total=2, render_s=1.8, paced=True, unread_peak_bytes=5000, outcome="cut")
    chat = attempt.cell().clients["chat"]
    assert chat.total.p50 == 5.2  # 0.2 s to the first token, and then 7.5 s less the 2.5 s
    for part in ("took 7.5 s to read and render", "the last 2.5 s came after", "between two reads 19.6 kB"):
        assert part in chat.diagnosis.evidence
