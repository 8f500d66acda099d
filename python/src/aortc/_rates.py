"""The camera's frame rate, and where it changes."""

from __future__ import annotations

import itertools

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Integers = NDArray[np.int64]

_BLOCK = 32  # rows, over which a late frame and those that catch up cancel
_SMOOTHING = 5  # blocks, so that a pause is not taken for a change
_LEAST_CHANGE = 0.03


def same_rate(a: float, b: float) -> bool:
    return abs(a / b - 1) <= _LEAST_CHANGE


def frame_rate(frames: Integers, nanoseconds: Integers) -> float | None:
    """In Hz, or None with fewer than two frames."""
    steps, intervals = np.diff(frames), np.diff(nanoseconds)
    rising = (steps > 0) & (intervals > 0)
    return float(1e9 / np.median(intervals[rising] / steps[rising])) if rising.any() else None


def steady_stretches(frames: Integers, nanoseconds: Integers) -> list[slice]:
    """The stretches of rows that have one rate each. The rows around a change belong to none."""
    steps, intervals = np.diff(frames[::_BLOCK]), np.diff(nanoseconds[::_BLOCK])
    blocks = np.flatnonzero((steps > 0) & (intervals > 0))
    if len(blocks) <= _SMOOTHING:
        return [slice(0, len(frames))]
    periods = np.log(intervals[blocks] / steps[blocks])
    tolerance = max(_LEAST_CHANGE, 5 * float(np.median(abs(np.diff(periods)))))
    levels = np.median(sliding_window_view(periods, _SMOOTHING), axis=1)
    changes, level = [], levels[0]
    for block, here in zip(blocks[_SMOOTHING // 2 :].tolist(), levels.tolist(), strict=False):
        if abs(here - level) > tolerance:
            changes.append(block)
            level = here
    edges = [0, *(_BLOCK * (block + side) for block in changes for side in (-1, 1)), len(frames)]
    pairs = itertools.islice(itertools.pairwise(edges), 0, None, 2)
    return [slice(first, end) for first, end in pairs if end > first]


def frame_rates(frames: Integers, nanoseconds: Integers) -> list[float]:
    """One rate, or the lowest and the highest if it changes. Empty with fewer than two frames."""
    found = (
        frame_rate(frames[at], nanoseconds[at]) for at in steady_stretches(frames, nanoseconds)
    )
    rates = sorted(filter(None, found))
    if rates and not same_rate(rates[0], rates[-1]):
        return [rates[0], rates[-1]]
    return list(filter(None, [frame_rate(frames, nanoseconds)]))
