"""What a loop did against time, in a fixed amount of memory however long the recording is."""

from __future__ import annotations

import math
from collections import defaultdict
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from aortc._health import OPEN_REASONS, clipped_shares, opens
from aortc._instrument import mirrors
from aortc._tuning import is_tuned
from aortc.telemetry import Telemetry

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Floats = NDArray[np.float64]

_MOST_BINS, _FEWEST_ROWS_IN_BIN = 1200, 4
_MATRICES = ("reconstruct.matrix", "control.modal_response", "control.predictor")
_ROWS_MAPPED = 2000  # for a mirror whose maps have to be made from the modes
_OPEN_COLOURS = ("tab:red", "tab:brown", "tab:pink", "tab:olive")
_CLIP_COLOURS = ("tab:blue", "tab:green", "tab:cyan", "tab:orange")


class Timeline:
    """Takes a recording's pieces in order. Times are in seconds from its beginning."""

    def __init__(self, duration: float, rows: float) -> None:
        """`rows` is about how many there will be."""
        self._bins = int(min(max(rows / _FEWEST_ROWS_IN_BIN, 1), _MOST_BINS))
        self.edges = np.linspace(0, max(duration, 1e-6), self._bins + 1)
        self.opens: list[tuple[float, str]] = []
        self.changes: list[tuple[float, str]] = []  # with the array's key
        self._open_bins = np.zeros(self._bins, bool)
        self._clipped: dict[str, Floats] = defaultdict(lambda: np.full(self._bins, np.nan))
        self._last: Telemetry | None = None  # the last row so far

    def bins_of(self, seconds: Floats) -> NDArray[np.intp]:
        return np.asarray(seconds * (self._bins / self.edges[-1]), np.intp).clip(0, self._bins - 1)

    def add(self, telemetry: Telemetry, seconds: Floats) -> None:
        bins, last = self.bins_of(seconds), self._last
        self._open_bins[bins[telemetry["closed"] == 0]] = True
        was_closed = last is not None and "reason" in last and last["reason"][0] == 0
        for row, reason in opens(telemetry, was_closed):
            self.opens.append((float(seconds[row]), OPEN_REASONS.get(reason, f"reason {reason}")))
        shown = mirrors(telemetry.settings())
        for key in (*_MATRICES, *(mirror.keys + "modes" for mirror in shown)):
            rows = [0] * self._changed_before(telemetry, key) + telemetry.changes(key).tolist()
            if key == "control.predictor":  # which a tuner changes every 1000 frames
                rows = [row for row in rows if not is_tuned(telemetry.settings(row))]
            self.changes += [(float(seconds[row]), key) for row in rows]
        mapped = any(mirror.columns + "project" not in telemetry for mirror in shown)
        some = slice(None, None, math.ceil(len(bins) / _ROWS_MAPPED) if mapped else 1)
        for name, shares in clipped_shares(telemetry.select(some)).items():
            np.fmax.at(self._clipped[name], bins[some], shares)
        self._last = telemetry.select(np.array([-1]))

    def _changed_before(self, telemetry: Telemetry, key: str) -> bool:
        """Whether the key changed between the last piece and this one."""
        if self._last is None or self._last["generation"][0] == telemetry["generation"][0]:
            return False
        before, after = (np.asarray(each.settings().get(key)) for each in (self._last, telemetry))
        return not np.array_equal(before, after)

    def shade_open(self, axes: Axes, **style: Any) -> None:  # noqa: ANN401
        if self._open_bins.any():
            across = axes.get_xaxis_transform()
            axes.stairs(
                self._open_bins, self.edges, fill=True, color="0.9", transform=across, **style
            )
        axes.set_xlim(0, self.edges[-1])

    def plot(self, axes: Axes) -> None:
        axes.set(title="Opens, changes of matrix and clipping", ylabel="share at the limits (%)")
        self.shade_open(axes, label="open")
        for place, (name, shares) in enumerate(self._clipped.items()):
            colour = _CLIP_COLOURS[place % len(_CLIP_COLOURS)]
            middles = (self.edges[:-1] + self.edges[1:]) / 2
            axes.plot(
                middles, 100 * shares, ".-", ms=2, lw=1, color=colour, label=f"clipped: {name}"
            )
        if not self._clipped:
            axes.plot(
                [], [], " ", label='clipping needs limits, and the stage "project" or "control"'
            )
        faults = dict.fromkeys(why for _, why in self.opens if why != "command")
        colours = {why: _OPEN_COLOURS[i % len(_OPEN_COLOURS)] for i, why in enumerate(faults)}
        for events, verb in ((self.opens, "opened"), (self.changes, "changed")):
            for name in dict.fromkeys(name for _, name in events):
                times = [time for time, each in events if each == name]
                axes.vlines(
                    times,
                    0,
                    1,
                    colours.get(name, "black" if verb == "opened" else "tab:purple"),
                    "-" if verb == "opened" else "--",
                    label=f"{verb}: {name}" + (f" ×{len(times)}" if len(times) > 1 else ""),
                    transform=axes.get_xaxis_transform(),
                )
        top = max([10, *(105 * np.nan_to_num(each).max() for each in self._clipped.values())])
        axes.set_ylim(-0.03 * top, top)
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.2), ncols=6, frameon=False)
