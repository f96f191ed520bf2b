"""`leak` needs a lower bound above zero. `clean` needs evidence that a leak would have shown. The rest is `unknown`."""

from collections.abc import Mapping

from slothound.analysis.slot_time import ClientAccount, Verdict
from slothound.analysis.wording import plural

WITNESSES = 3
MAX_UNOBSERVED = 0.2  # of slot time; with more, a leak might not have shown
NO_ECHO = (
    "no slot ever showed one of our seeds, so slot time cannot be tied to a client; "
    "let `seed` reach the server unchanged, and make the outputs long enough to last 2 s"
)
FIXED_SEED = "its requests carry a fixed seed, so their slots cannot be told from others'; remove `seed` from its body"


def too_blind(unobserved: float) -> str:
    return (
        f"/slots was slow or silent for {unobserved:.0%} of the slot time; it stalls during a long batch, and when "
        "the server's HTTP threads are all taken (--threads-http)"
    )


def judge_client(account: ClientAccount, *, leaked_outside: bool, length_known: bool) -> tuple[Verdict, str]:
    if account.leaked_s.low > 0:
        causes = [
            f"{plural(number, 'request')} {cause}"
            for number, cause in (
                (account.leaked_orphans, "kept running after it hung up"),
                (account.leaked_pins, "held a slot while it was behind on reading"),
            )
            if number
        ]
        return "leak", " and ".join(causes)
    if leaked_outside:
        return "unknown", "it leaked a slot outside the measured window, and none inside; use a longer `duration`"
    if account.cancelled >= WITNESSES:
        return (
            "clean",
            f"after {plural(account.cancelled, 'hang-up')} the slot was seen free before generation was due to end",
        )
    if account.hang_ups > account.cancelled or (account.hang_ups and not account.released):
        way_out = "use longer outputs" if account.hang_ups >= WITNESSES else "use a longer `duration`"
        return "unknown", (
            f"of {plural(account.hang_ups, 'hang-up')}, {account.cancelled} showed the slot free while generation "
            f"would still have been running, and {WITNESSES} must; "
            + (way_out if length_known else "the server must generate all of `output_tokens` (`ignore_eos`)")
        )
    if account.hang_ups:
        return (
            "unknown",
            f"it hung up only {plural(account.hang_ups, 'time')}, and {WITNESSES} are needed; use a longer `duration`",
        )
    if account.released:
        return "clean", f"{plural(account.released, 'request')} seen to give the slot back on time"
    if account.state_s.keys() - {"serving"}:
        return "unknown", "none of its requests was seen to give its slot back on time; use a longer `duration`"
    return (
        "unknown",
        "none of its requests was seen both in a slot and out of it; "
        "use longer outputs (2 s or more), and a `duration` of several of them",
    )


def judge_cell(clients: Mapping[str, ClientAccount]) -> tuple[Verdict, str]:
    for verdict in ("leak", "unknown"):
        if reasons := [f"{name}: {account.reason}" for name, account in clients.items() if account.verdict == verdict]:
            return verdict, "; ".join(reasons)
    return "clean", "every client gave its slots back on time"
