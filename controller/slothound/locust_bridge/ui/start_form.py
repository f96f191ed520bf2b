"""Takes the start form. Every value is checked here, before Locust sees any of it.

Locust would let a form set any of its options, file names included. It gets only the fields that the page shows.
"""

from collections.abc import Mapping

from locust.runners import MasterRunner
from locust.util.timespan import parse_timespan

from slothound.errors import BadInput, CannotMeasure
from slothound.locust_bridge.ui import mix_form as mix
from slothound.locust_bridge.ui.run_manager import RunManager
from slothound.locust_bridge.ui.start_request import make_start
from slothound.scenario.base import Invalid
from slothound.scenario.units import MAX_SECONDS, MAX_USERS, number
from slothound.security.secrets import API_KEY
from slothound.text import one_line


class RunEnded(BadInput):
    """A new user count came for a run that is no longer on."""


def take_form(
    runs: RunManager, form: Mapping[str, str], own_kinds: Mapping[str, str], *, from_browser: bool
) -> dict[str, str]:
    """Starts a run, or checks a new count for the one that is on. Returns the fields for Locust.

    `own_kinds` are the kinds of the locustfile's classes, which play the clients of their names.
    """
    if update := _is_update(runs, form, from_browser=from_browser):
        _check_still_on(runs, form.get("edit_start"))
    shaped = runs.environment.shape_class is not None
    users = None if shaped else _users(form)
    per_s = 1 if shaped else spawn_rate(form.get("spawn_rate", ""), "Ramp up")
    if update:
        sweep = mix.with_users(runs.runs[-1].start.sweep.document, users)
    else:
        cell = runs.menu.cell(form.get("scenario"), form.get("cell"))
        start = make_start(cell.scenario, runs.target, users, form.get("clients"), form.get("host"))
        limit_s, sweep = _limit_s(form.get("run_time", "")), start.sweep
        for name, client in sweep.base.clients.items():
            if (kind := own_kinds.get(name, client.kind)) != client.kind:
                raise mix.FORM.error(("clients", name), f"is a {kind} class of the locustfile. Choose another name.")
        runner = runs.environment.runner
        if isinstance(runner, MasterRunner) and not runner.worker_count:
            raise CannotMeasure("No worker has joined yet. Start one, and try again.")
        if error := runs.begin(start, limit_s).error:
            withheld = API_KEY in str(error) and not start.target.send_api_key
            raise BadInput(f"{error} The key goes only to a server that is named at start.") if withheld else error
    return {"user_count": str(sum(sweep.base.user_counts().values())), "spawn_rate": str(per_s)}


def _is_update(runs: RunManager, form: Mapping[str, str], *, from_browser: bool) -> bool:
    """Locust posts Start and Update to one address. A program may also start a run with nothing but a user count."""
    if "edit_dialog" in form:
        return True
    return not form.keys() & {"host", "scenario", "cell", "clients"} and (from_browser or runs.phase != "idle")


def _check_still_on(runs: RunManager, start: str | None) -> None:
    """`start` is the one that was on when the dialog opened."""
    if start and start != runs.latest_start and runs.phase != "idle":
        raise RunEnded("The run has ended, and another has started since. Nothing was changed: load the page again.")
    if runs.phase == "starting":
        raise BadInput("The run is still starting. Change the number of users once its load is on.")
    if runs.phase != "loading" or runs.runs[-1].is_over():
        raise RunEnded("The run has ended, so the number of users was not changed. Press New to start another.")


def _number(text: object, label: str) -> float:
    try:
        return number(text)
    except Invalid as error:
        raise BadInput(f"{label} {error}") from None


def _users(form: Mapping[str, str]) -> int:
    users = _number(form.get("user_count", ""), "Number of users")
    if not (users.is_integer() and 0 <= users <= MAX_USERS):
        raise BadInput(f"Number of users must be a whole number, at most {MAX_USERS:,}.")
    return int(users)


def spawn_rate(text: object, label: str) -> float:
    per_s = _number(text, label)
    if not 0.001 <= per_s <= MAX_USERS:
        raise BadInput(f"{label} must be from 0.001 to {MAX_USERS:,} users a second.")
    return per_s


def _limit_s(text: str) -> int | None:
    if not (text := text.strip()):
        return None
    try:
        limit_s: int = parse_timespan(text)
    except ValueError:
        limit_s = 0
    if not 0 < limit_s <= MAX_SECONDS:
        raise BadInput(f"Run time must be from 1s to 720h, such as 90s or 1h20m, not '{one_line(text, 40)}'.")
    return limit_s
