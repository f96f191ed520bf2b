"""Records of a server that reads 200 prompt tokens a second, and makes a token every 20 ms. Times are given by hand."""

from support.synthetic_records import T0, SyntheticAttempt

TOKEN_S, PREFILL_RATE = 0.02, 200
FAST = {"kind": "fast"}
CLIENTS = {"chat": FAST, "agent": FAST, "third": FAST, "job": {"kind": "buffered"}}
CLIENTS["phone"] = {"kind": "lazy", "tokens_per_s": 1}


class FrozenAttempt(SyntheticAttempt):
    """Without `timings`, the server gives neither its times nor its count of cached tokens."""

    def __init__(self, *, timings=True, scenario=None, **options):
        super().__init__({"clients": CLIENTS, "duration": 60, **(scenario or {})}, **options)
        self.timings = timings

    def ask(self, client, sent, first, end=None, *, prompt=40, began=None, cached=0, gaps=(), **fields):
        """Its prefill ran from `began` (or `sent`) to `first`. `gaps` are (start, end). `first=None` got no token."""
        end = end or first + 0.2
        completed = fields.get("outcome", "completed") == "completed"
        values = {"usual_gap_s": 0.0, "asked_prompt_tokens": prompt, "prompt_tokens": prompt if completed else None}
        tokens = 10 if first is None else max(2, round((end - first - sum(b - a for a, b in gaps)) / TOKEN_S))
        if first is not None and client != "job":
            text = " ".join(f"{start - first:.3f}+{until - start:.3f}" for start, until in gaps)
            values |= {"usual_gap_s": TOKEN_S, "long_gaps": text or None}
            stalls = [until - start for start, until in gaps if until - start > 1]
            values |= {"stalls": len(stalls), "stalled_s": sum(stalls), "gap_max_s": max(stalls, default=TOKEN_S)}
        if self.timings and completed:
            values |= {"server_prefill_s": first - (began or sent), "server_decode_s": end - first}
            values["cached_tokens"] = cached
        values |= {name: T0 + at for name, at in fields.items() if name.endswith("_at")}
        ttft = None if first is None else first - sent
        self.request(client, at=sent, ttft=ttft, total=end - sent, tokens=tokens, **fields | values)
        return self

    def chat(self, *gaps, sent=0, end=40, **fields):
        return self.ask("chat", sent, sent + 40 / PREFILL_RATE, end, gaps=gaps, **fields)


def steps(start, end, count):
    size = (end - start) / count
    return [(start + index * size, start + (index + 1) * size) for index in range(count)]


def one_freeze(batches=1, end=40, **options):
    """From 5 s to 15 s, the agent's 2,000 tokens hold up a chat that lasts until `end`. Polls see both."""
    attempt = FrozenAttempt(slots=2, **options).chat(*steps(5, 15, batches), end=end, slot=0)
    return attempt.ask("agent", 5, 15, 17, prompt=2000, slot=1).poll().health()
