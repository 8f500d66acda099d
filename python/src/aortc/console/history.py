"""A night of a loop's status in a fixed amount of memory, for the strip charts."""

import threading
from typing import Any

import numpy as np

from aortc.console.instrument import Floats

SPANS = (120, 1200, 43200)
"""The spans of time, in seconds. Each span is kept in BINS bins."""
BINS = 600
COLUMNS = ("closed residual", "open residual", "flux", "p50", "p99")
_P99 = COLUMNS.index("p99")


def recent_latency(before: dict[str, Any], after: dict[str, Any]) -> tuple[float, float]:
    """The median and 99th percentile of the frames between two statuses, in µs, to about 6%."""
    earlier = {each["from_us"]: each["frames"] for each in before["latency_histogram"]}
    bins = after["latency_histogram"]
    totals = np.cumsum([each["frames"] - earlier.get(each["from_us"], 0) for each in bins])
    if before["started"] != after["started"] or not len(totals) or totals[-1] <= 0:
        return np.nan, np.nan
    median, tail = (bins[np.searchsorted(totals, share * totals[-1])] for share in (0.5, 0.99))
    return (median["from_us"] + median["to_us"]) / 2, (tail["from_us"] + tail["to_us"]) / 2


class History:
    """A bin keeps its samples' mean, or for p99 their maximum. Any thread may call the methods."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._numbers = np.full((len(SPANS), BINS), -1)
        self._sums = np.zeros((len(SPANS), BINS, len(COLUMNS)))
        self._counts = np.zeros_like(self._sums)

    def add(self, seconds: float, values: list[float]) -> None:
        """`seconds` is on the monotonic clock. A value that is not known is NaN."""
        known = np.isfinite(values)
        added = np.where(known, values, 0)
        with self._lock:
            for tier, span in enumerate(SPANS):
                number = int(seconds * BINS / span)
                sums, counts = self._sums[tier, number % BINS], self._counts[tier, number % BINS]
                if self._numbers[tier, number % BINS] != number:
                    self._numbers[tier, number % BINS] = number
                    sums[:] = counts[:] = 0
                worst = max(sums[_P99], added[_P99])
                sums += added
                counts += known
                sums[_P99], counts[_P99] = worst, min(counts[_P99], 1)

    def series(self, span: int, now: float) -> tuple[Floats, dict[str, Floats]]:
        """The bins' times, in seconds from `now`, and each column with NaN where it has none."""
        tier = SPANS.index(span)
        numbers = int(now * BINS / span) + np.arange(1 - BINS, 1)
        places = numbers % BINS
        with self._lock, np.errstate(invalid="ignore"):
            means = self._sums[tier, places] / self._counts[tier, places]
            means[self._numbers[tier, places] != numbers] = np.nan
        return numbers * span / BINS - now, dict(zip(COLUMNS, means.T, strict=True))
