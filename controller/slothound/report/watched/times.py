"""Times as an operator reads them: on this machine's clock, and always with its zone."""

import time

from slothound.formatting import long_seconds, seconds

DAY_S = 86_400


def duration(time_s: float) -> str:
    if time_s < 120:
        return seconds(time_s)
    return long_seconds(time_s).replace(".0 ", " ") if time_s < 2 * DAY_S else f"{round(time_s / DAY_S, 1):g} days"


def day(at: float) -> str:
    local = time.localtime(at)
    return time.strftime(f"%a {local.tm_mday} %b", local)


def clock_time(at: float) -> str:
    return time.strftime("%H:%M:%S", time.localtime(at))


def zone(at: float) -> str:
    return time.strftime("%Z", time.localtime(at))


def moment(at: float) -> str:
    return f"{day(at)} {clock_time(at)} {zone(at)}"


def time_span(start_at: float, end_at: float) -> str:
    first, last = (f"{day(at)} {time.localtime(at).tm_year}" for at in (start_at, end_at))
    own_zone = f" {zone(start_at)}" * (zone(start_at) != zone(end_at))
    return (
        f"{first} {clock_time(start_at)}{own_zone} to {f'{last} ' * (last != first)}{clock_time(end_at)} {zone(end_at)}"
    )
