"""The bar for each kind of slot time, in the timeline and in the shares alike."""

from typing import Any, NamedTuple

from slothound.report.html.plot import INK, LEAK, QUIET, tint


class Look(NamedTuple):
    name: str
    thickness: float  # of a row
    strength: float = 1  # of the client's colour
    pattern: str = ""
    outline: str = "#fff"

    def marker(self, colour: str = QUIET) -> dict[str, Any]:
        leaked = self.outline == LEAK
        fill = tint(colour, self.strength)
        marker: dict[str, Any] = {"color": fill, "line": {"color": self.outline, "width": 2 if leaked else 0.8}}
        if self.pattern:
            ink = INK if leaked else colour
            marker["pattern"] = {"shape": self.pattern, "fgcolor": ink, "bgcolor": fill, "fgopacity": 1, "size": 7}
            marker["pattern"]["solidity"] = 0.28
        return marker


LOOKS = {
    "serving": Look("serving", 0.5),
    "prefill": Look("prefill", 0.5, 0.5),
    "inferred": Look("slot inferred", 0.18),
    "grace": Look("within grace", 0.5, 0.18, outline=QUIET),
    "orphaned": Look("LEAKED: client gone", 0.76, 1, "/", LEAK),
    "pinned": Look("LEAKED: not reading", 0.76, 1, "x", LEAK),
    "leaked": Look("LEAKED", 0.76, 1, "/", LEAK),
    "left stuck": Look("LEAKED: slot stuck", 0.76, 1, "|", LEAK),
    "unproven": Look("may have leaked", 0.76, 0.18, "/", QUIET),
    "stuck": Look("stuck", 0.5, 0.1, "|", QUIET),
    "foreign": Look("not our request", 0.5, 0.45),
    "unobserved": Look("unobserved", 0.76, 0.05, "."),
    "idle": Look("idle", 0.5, 0.1),
}
