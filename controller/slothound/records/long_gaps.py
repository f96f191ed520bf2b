"""When a stream had to wait unusually long for its next token: the `long_gaps` and `usual_gap_s` of a request.

They are worked out from the tokens' times when a record is made, so an ordinary token costs nothing. The text is one
`START+LENGTH` for each gap, in seconds from the first token: `1.204+9.100 12.350+0.720`.
"""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import polars as pl

SHORTEST_S = 0.1
LONG_FACTOR = 3  # times the usual gap
ALWAYS_S = 0.3  # a stream that was held up from start to end has no quick gaps to show it
_LATEST = 30


def gap_fields(token_times: NDArray[np.float64], *, most: int | None = None) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    offsets_s, found = token_times - token_times[0], []
    gaps_s = offsets_s[1:] - offsets_s[:-1]
    if (reads := np.flatnonzero(gaps_s > 0)).size:
        # Tokens that a proxy or a late reader held back come together, and so make up for the gap before them.
        per_token_s = gaps_s[reads] / (np.append(reads[1:], gaps_s.size) - reads)
        usual_s = float(np.partition(per_token_s, reads.size // 4)[reads.size // 4])
        long = reads[(gaps_s[reads] > SHORTEST_S) & (per_token_s > min(LONG_FACTOR * usual_s, ALWAYS_S))]
        found = list(zip(offsets_s[long].tolist(), gaps_s[long].tolist(), strict=True))
        fields["usual_gap_s"] = max(round(usual_s, 6), 1e-6)
    found = found[-most:] if most else found
    return fields | {"long_gaps": " ".join(f"{start_s:.3f}+{length_s:.3f}" for start_s, length_s in found) or None}


def latest_gap_fields(token_times: list[float], silent_until_at: float | None) -> dict[str, Any]:
    """Of a stream in flight, which is reported again and again. Its last gap may not have ended yet."""
    return gap_fields(np.array([*token_times, silent_until_at] if silent_until_at else token_times), most=_LATEST)


def with_a_row_per_gap(requests: "pl.DataFrame") -> "pl.DataFrame":
    """Adds each long gap's `start_at` and `end_at`. A request with none is left out."""
    import polars as pl

    rows = requests.drop_nulls("long_gaps").with_columns(pl.col("long_gaps").str.split(" ")).explode("long_gaps")
    parts = pl.col("long_gaps").str.split_exact("+", 1).struct
    start_s, length_s = (parts[index].cast(pl.Float64, strict=False) for index in range(2))
    start_at = pl.col("first_token_at") + start_s
    return rows.with_columns(start_at=start_at, end_at=start_at + length_s).filter(pl.col("end_at").is_finite())
