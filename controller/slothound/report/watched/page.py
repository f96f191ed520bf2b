"""A watch's review as one HTML file. It has no script, so it also shows in a mail program's preview, and prints."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from markupsafe import Markup

from slothound.analysis.watched.episodes import varied
from slothound.analysis.watched.model import PERIOD_EPISODES, PeriodSummary, WatchSummary
from slothound.ledger.watched.model import Episode
from slothound.records.types import ServerFacts
from slothound.records.watch_folder import WatchFolder
from slothound.report.html.page import Page, Section, render, templates
from slothound.report.table import Table
from slothound.report.watched import episode_wording as words
from slothound.report.watched import glance, tables
from slothound.report.watched.replay import NextSteps
from slothound.report.watched.times import DAY_S, zone
from slothound.report.watched.watch_wording import facts_of, headline, kinds_seen, watch_findings

LEADING, FURTHER = 6, 20  # episodes
_TERMS = (
    "A slot is the server's place for one running request, and slot time is time summed over slots. A leak is a "
    "request that runs on after its client has hung up."
)
_PERIODS = (
    "The watch is cut into periods. Each has a verdict on leaks: leak or clean where the evidence proves it, and "
    "otherwise unknown. Busy is the share of the observed slot time that was in use."
)


def review_html(
    folder: WatchFolder,
    summary: WatchSummary,
    periods: Iterable[PeriodSummary],
    steps: NextSteps,
    by_time: Sequence[Table],
) -> str:
    facts, clients = facts_of(summary, folder.info.server), tables.clients_table(summary)
    leading = varied(summary.episodes, LEADING)
    further = varied([each for each in summary.episodes if each not in leading], FURTHER)
    findings = _drawn("findings", watch_findings(summary, facts, advise=False))
    sections = [
        Section("The worst episodes", _TERMS, drawing=_episodes(leading, facts))
        if leading
        else Section("Findings", _TERMS, drawing=findings),
        _at_a_glance(summary, periods),
        Section(clients.title, tables=[clients]),
        Section("In all", drawing=findings if leading else None),
        Section("The periods", _PERIODS, tables=[*by_time, tables.gaps_table(summary)]),
        Section("More episodes", tables=[tables.episodes_table("More episodes", further, summary)]),
        Section("Replay and tune", steps.lead, listing="\n".join(steps.commands)),
    ]
    page = Page(
        tables.title(folder.info), " · ".join(tables.subtitle_parts(summary)), sections, question=headline(summary)
    )
    return render(replace(page, simulated=summary.simulated, styles=["watched/page.css"]))


def _drawn(macro: str, *arguments: object) -> Markup:
    return Markup(getattr(templates().get_template("watched/parts.html.jinja").module, macro)(*arguments))


def _episodes(episodes: list[Episode], facts: ServerFacts) -> Markup:
    """Each piece of advice is given once."""
    cards, given = [], set[str]()
    for each in episodes:
        advice = words.advice(each, facts) * (each.kind not in given)
        details = f"{words.when(each)} {words.how_known(each)}"
        cards.append((*words.LABELS[each.kind], words.what_happened(each), details, advice * (advice not in given)))
        given |= {each.kind, advice}
    return _drawn("episodes", cards)


def _at_a_glance(summary: WatchSummary, periods: Iterable[PeriodSummary]) -> Section:
    days, states = (summary.end_at - summary.start_at) / DAY_S, [tables.states_table(summary)]
    if days < 1:
        drawing = _drawn("lanes", glance.lanes(summary, periods), glance.ticks(summary)) if days else None
        lead = f"When each thing happened. Of each kind, a period keeps its {PERIOD_EPISODES} worst episodes."
        return Section("The watch at a glance", lead, tables=states, drawing=drawing)
    keys = [(kind, glance.LETTERS[kind], words.NAMES[kind]) for kind in kinds_seen(summary)]
    lead = f"Each square is an hour ({zone(summary.end_at)}), and shows its costliest kind of episode."
    lead += f" These are the last {glance.CALENDAR_DAYS} days." * (days > glance.CALENDAR_DAYS)
    title = f"The {'week' if 5 <= days <= 9 else 'month' if days >= 27 else 'days'} at a glance"
    return Section(title, lead, tables=states, drawing=_drawn("calendar", glance.calendar(summary, periods), keys))
