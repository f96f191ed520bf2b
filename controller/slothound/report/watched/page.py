"""A watch's review as one HTML file. It has no script, so it also shows in a mail program's preview, and prints."""

import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from markupsafe import Markup

from slothound.analysis.watched.model import PERIOD_EPISODES, PeriodSummary, WatchSummary
from slothound.ledger.watched.model import Episode
from slothound.records.types import ServerFacts
from slothound.records.watch_folder import WatchFolder
from slothound.report.html.page import Page, Section, render, templates
from slothound.report.table import Table
from slothound.report.watched import episode_wording as words
from slothound.report.watched import glance, tables
from slothound.report.watched.times import DAY_S, zone
from slothound.report.watched.watch_wording import facts_of, headline, kinds_seen, watch_findings

LEADING, LEADING_OF_A_KIND = 6, 2
_TERMS = (
    "A slot is the server's place for one running request, and slot time is time summed over slots. A leak is a "
    "request that runs on after its client has hung up."
)
_PERIODS = (
    "The watch is cut into periods. Each has a verdict on leaks: leak or clean where the evidence proves it, and "
    "otherwise unknown. Busy is the share of the observed slot time that was in use."
)


def review_html(
    folder: WatchFolder, summary: WatchSummary, periods: Iterable[PeriodSummary], by_time: Sequence[Table]
) -> str:
    facts = facts_of(summary, folder.info.server)
    clients, more = tables.clients_table(summary), tables.episodes_table(summary)
    leading = list(_leading(summary.episodes))
    in_all = Section("In all", drawing=_drawn("findings", watch_findings(summary, facts, advise=False)))
    sections = [
        Section("The worst episodes", drawing=_episodes(leading, facts), note=_TERMS) if leading else in_all,
        _at_a_glance(summary, periods),
        Section(clients.title, tables=[clients]),
        *[in_all] * bool(leading),
        Section("The periods", _PERIODS, tables=[*by_time, tables.gaps_table(summary)]),
        Section("More episodes", tables=[more.first(tables.MOST_ROWS)] * (len(more.rows) > len(leading))),
        _replay(folder),
    ]
    subtitle = tables.subtitle(summary)
    return render(
        Page(summary.name, subtitle, sections, (), headline(summary), summary.simulated, ["watched/page.css"])
    )


def _drawn(macro: str, *arguments: object) -> Markup:
    return Markup(getattr(templates().get_template("watched/parts.html.jinja").module, macro)(*arguments))


def _leading(episodes: list[Episode]) -> Iterator[Episode]:
    """One kind must not hide the others."""
    taken = Counter[str]()
    of_a_kind = max(LEADING_OF_A_KIND, LEADING // len({each.kind for each in episodes} or "1"))
    for episode in episodes:
        if taken[episode.kind] < of_a_kind and taken.total() < LEADING:
            taken[episode.kind] += 1
            yield episode


def _episodes(episodes: list[Episode], facts: ServerFacts) -> Markup:
    """Each piece of advice is given once."""
    first_of_kind = {each.kind: each for each in reversed(episodes)}
    advice = [words.advice(each, facts) * (each is first_of_kind[each.kind]) for each in episodes]
    cards = [
        (*words.LABELS[each.kind], words.what_happened(each), f"{words.when(each)} {words.how_known(each)}", step)
        for index, each in enumerate(episodes)
        for step in [advice[index] * (advice[index] not in advice[:index])]
    ]
    return _drawn("episodes", cards)


def _at_a_glance(summary: WatchSummary, periods: Iterable[PeriodSummary]) -> Section:
    days, states = (summary.end_at - summary.start_at) / DAY_S, [tables.states_table(summary)]
    if days < 1:
        drawing = _drawn("lanes", glance.lanes(summary, periods), glance.ticks(summary)) if days else None
        lead = f"When each thing happened. Of each kind, a period keeps its {PERIOD_EPISODES} worst episodes."
        return Section("The watch at a glance", lead, tables=states, drawing=drawing)
    keys = [(kind, glance.LETTERS[kind], words.NOUNS[kind][0]) for kind in kinds_seen(summary)]
    lead = f"Each square is an hour ({zone(summary.end_at)}), and shows its costliest kind of episode."
    lead += f" These are the last {glance.CALENDAR_DAYS} days." * (days > glance.CALENDAR_DAYS)
    title = f"The {'week' if 5 <= days <= 9 else 'month' if days >= 27 else 'days'} at a glance"
    return Section(title, lead, tables=states, drawing=_drawn("calendar", glance.calendar(summary, periods), keys))


def _replay(folder: WatchFolder) -> Section:
    return Section("Replay and tune", listing=shlex.join(["slothound"]))
