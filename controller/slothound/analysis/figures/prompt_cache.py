"""What could have come from the server's prompt cache, what did, and why the rest did not."""

import math
from collections import Counter
from collections.abc import Iterator

import numpy as np
import polars as pl

from slothound.analysis.attempt import FigureInputs
from slothound.analysis.model import CacheLoss, PromptCache, TurnCache
from slothound.analysis.reasons import MissingFigure
from slothound.analysis.requests.totals import COMPLETED, MAX_TEMPLATE_TOKENS
from slothound.protocol.prompt_cache import MISS_TOKENS, is_miss

MAX_CACHE_DOUBT = 0.2  # of the tokens

c = pl.col
_CONVERSATION = ("client", "user", "item")
_CONTINUES = (c("turn") > 1) | (c("retry") > 0) | (c("purpose") == "summary")
# Any two prompts share a template's first tokens, which is no reuse to speak of.
_REUSES = ((c("turn") > 1) & (c("reusable_tokens") > 0)) | (
    c("reusable_tokens") > c("template_tokens") + MAX_TEMPLATE_TOKENS
)
_LOST = c("reusable_tokens") - c("cached_tokens")
_BY_SERVER = _LOST - c("rewritten_tokens")
_MISSED = is_miss(_LOST, c("reusable_tokens"))
_READ_AT = pl.coalesce("first_token_at", "closed_at")  # by then its prefill was over
_WAIT_S = pl.when("stream").then("ttft_s").otherwise(pl.when(COMPLETED).then("total_s"))


def prompt_cache(of: FigureInputs) -> PromptCache | None:
    """None where no request had anything to reuse."""
    own = (c("phase") == "measure") & ((c("client") == of.client) if of.client else True)
    telling = [each.requests for each in of.records if each.requests.select((own & _REUSES).any()).item()]
    if not telling:
        of.notes.explain("cache", MissingFigure("nothing_reusable"))
        return None
    repeats = [_with_turn_before(requests).filter(own) for requests in telling]
    measured = pl.concat(repeats)
    reusing = measured.filter(_REUSES)
    known = reusing.filter(c("cached_tokens").is_not_null())
    reusable, turns = int(reusing["reusable_tokens"].sum()), _turns(measured) if of.client else []
    wait_s = measured.filter(c("turn") > 1, branch=0).select(_WAIT_S.median()).item()
    if known.is_empty():
        told = reusing.select(COMPLETED.any()).item()
        of.notes.explain("cache", MissingFigure("no_cache_count" if told else "cache_unknown"))
        return PromptCache(n=reusing.height, reusable_tokens=reusable, later_wait_s=wait_s, turns=turns)
    sums = known.select(
        cached_tokens=c("cached_tokens").sum(),
        lost_tokens=_LOST.sum(),
        lost_prefill_s=_lost_s(c("lost_prefill_s")),
        misses=_MISSED.sum(),
        kept_turns=(_CONTINUES & (c("cached_tokens") > MISS_TOKENS) & ~_MISSED).sum(),
    ).row(0, named=True)
    if sums["lost_prefill_s"] is None:
        of.notes.explain("cache.lost_prefill_s", MissingFigure("no_timings"))
    if untold := reusing.height - known.height:  # each may have lost all
        most = {"lost_tokens": reusable - sums["cached_tokens"], "misses": sums["misses"] + untold}
        for name in ("lost_tokens", "misses", "lost_prefill_s"):
            of.notes.bound(f"cache.{name}", sums[name] or 0, most.get(name, math.inf))
    return PromptCache(
        n=reusing.height,
        reusable_tokens=reusable,
        lost_share=_lost_share(of, repeats, reusable),
        later_wait_s=wait_s,
        turns=turns,
        losses=list(_losses(telling, repeats)) if of.client and sums["misses"] else [],
        **sums,
    )


def _lost_s(times: pl.Expr) -> pl.Expr:
    """A sum that is unknown if any part is."""
    return pl.when(times.is_not_null().all()).then(times.sum())


def _lost_share(of: FigureInputs, repeats: list[pl.DataFrame], reusable: int) -> float | None:
    """A request that timed out gives no count, and a miss is the likelier to time out."""
    counted = _REUSES & c("cached_tokens").is_not_null()
    sums = [each.filter(counted).select(_LOST.sum(), known=c("reusable_tokens").sum()).row(0) for each in repeats]
    lost, known = map(sum, zip(*sums, strict=True))
    share: float = lost / known
    shares = [part / whole for part, whole in sums if whole]
    if len(shares) > 1 or known < reusable:
        low, high = of.notes.across(share, shares) if len(shares) > 1 else (share, share)
        most = (lost + reusable - known) / reusable
        of.notes.bound("cache.lost_share", min(low, lost / reusable), min(max(high, most), 1.0))
    if reusable - known <= MAX_CACHE_DOUBT * reusable:
        return share
    of.notes.explain("cache.lost_share", MissingFigure("cache_unknown"))
    return None


def _turns(measured: pl.DataFrame) -> list[TurnCache]:
    means = (
        measured.filter(COMPLETED, branch=0)
        .group_by("turn")
        .agg(
            c("prompt_tokens", "reusable_tokens", "cached_tokens", "lost_prefill_s").mean(),
            n=pl.len(),
            wait_s=_WAIT_S.mean(),
        )
    )
    return [TurnCache(**row) for row in means.sort("turn").iter_rows(named=True)]


def _with_turn_before(requests: pl.DataFrame) -> pl.DataFrame:
    """Adds when its conversation's last request ended. A summary goes on from the turn before it."""
    line = pl.when(c("purpose") == "summary").then(0).otherwise("branch")
    return requests.sort("due_at").with_columns(before_at=c("closed_at").shift(1).over(*_CONVERSATION, line))


def _losses(attempts: list[pl.DataFrame], repeats: list[pl.DataFrame]) -> Iterator[CacheLoss]:
    """The largest first. A request may lose some tokens to its client's own rewrite, and others to the server."""
    parts: list[pl.DataFrame] = []
    between: Counter[str] = Counter()
    for requests, measured in zip(attempts, repeats, strict=True):
        missed = measured.filter(_REUSES, _MISSED)
        rewritten = missed.filter(c("rewritten_tokens") > 0)
        parts.append(_part(rewritten, c("rewrite").cast(pl.String), c("rewritten_tokens")))
        dropped = missed.filter(is_miss(_BY_SERVER, c("reusable_tokens")) | (c("rewritten_tokens") == 0))
        others = _others_between(requests, dropped)
        between.update({name: int(found.sum()) for name, found in others.items()})
        displaced = pl.lit(pl.Series(np.any(list(others.values()), axis=0)))
        cause = pl.when(~_CONTINUES).then(pl.lit("unshared")).when(displaced).then(pl.lit("evicted"))
        parts.append(_part(dropped, cause.otherwise(pl.lit("not_kept")), _BY_SERVER))
    causes = pl.concat(parts).group_by("cause")
    table = causes.agg(c("lost_tokens").sum(), _lost_s(c("lost_prefill_s")), requests=pl.len())
    for row in table.sort("lost_tokens", "cause", descending=True).iter_rows(named=True):
        usual = [name for name, n in between.most_common() if n > row["requests"] / 2 or n == max(between.values())]
        yield CacheLoss(**row, between=usual if row["cause"] == "evicted" else [])


def _part(requests: pl.DataFrame, cause: pl.Expr, tokens: pl.Expr) -> pl.DataFrame:
    return requests.select(cause=cause, lost_tokens=tokens, lost_prefill_s=c("lost_prefill_s") * tokens / _LOST)


def _others_between(requests: pl.DataFrame, misses: pl.DataFrame) -> dict[str, np.ndarray]:
    """By client: for each miss, whether another request of that client may have taken a slot since the turn before.

    One that only streamed on in the slot that it had already is not counted.
    """
    since, until = misses["before_at"].to_numpy(), misses.select(_READ_AT).to_series().to_numpy()
    continues = misses.select(_CONTINUES).to_series().to_numpy()
    sent = requests.filter(c("sent_at").is_not_null(), ~c("outcome").is_in(["rejected", "connect_error"]))
    found = {}
    for (name,), own in sent.select("client", "sent_at", read_at=_READ_AT).partition_by("client", as_dict=True).items():
        begun = np.searchsorted(own["sent_at"].sort().to_numpy(), until, "right")
        over = np.searchsorted(own["read_at"].sort().to_numpy(), since, "right")
        found[str(name)] = continues & (begun - over > (misses["client"] == name).to_numpy())
    return found
