"""The spectrum and rejection of one mode, from frames of which some were missed."""

from __future__ import annotations

import contextlib
import json
import os
import pickle
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from aortc.console.instrument import Control, Floats
from aortc.console.sampler import Series
from aortc.console.watch import LoopWatcher, Poller
from aortc.spectra import periodograms

_SEGMENT_LENGTHS = (1024, 512, 256, 128, 64)
_FEWEST_SEGMENTS = 6
# Missed frames are interpolated. Beyond these limits that would bend the spectrum.
_LONGEST_GAP, _LEAST_SEEN = 4, 0.95


@dataclass(frozen=True)
class Spectrum:
    """One-sided power spectral densities. Each is None if it had too few frames in a row."""

    mode: int
    hertz: Floats
    residual: Floats | None
    disturbance: Floats | None
    seen: float
    """The share of the recent frames that the sampler saw."""
    made_at: float


def _whole_segments(series: Series, length: int) -> Floats:
    """Stretches that overlap by half or less and miss next to nothing, one in each row."""
    numbers, values = series
    segments: list[Floats] = []
    breaks = np.flatnonzero(np.diff(numbers) > _LONGEST_GAP + 1) + 1
    for first, end in zip([0, *breaks], [*breaks, len(numbers)], strict=True):
        if end - first < _LEAST_SEEN * length or numbers[end - 1] - numbers[first] < length - 1:
            continue
        places = numbers[first:end] - numbers[first]
        filled = np.interp(np.arange(places[-1] + 1), places, values[first:end])
        starts = np.arange(0, len(filled) - length + 1, length // 2)
        seen = np.searchsorted(places, starts + length) - np.searchsorted(places, starts)
        segments.extend(sliding_window_view(filled, length)[starts[seen >= _LEAST_SEEN * length]])
    return np.reshape(segments, (-1, length))


def estimate(mode: int, residual: Series, disturbance: Series, rate: float) -> Spectrum:
    """Welch's method, with the longest segments that leave enough of them to average."""
    best: tuple[int, list[Floats | None]] = (_SEGMENT_LENGTHS[-1], [None, None])
    found = 0
    for length in _SEGMENT_LENGTHS:
        cuts = [_whole_segments(series, length) for series in (residual, disturbance)]
        usable = [cut if len(cut) >= _FEWEST_SEGMENTS else None for cut in cuts]
        if (count := sum(cut is not None for cut in usable)) > found:
            found, best = count, (length, usable)
        if found == bool(len(residual[0])) + bool(len(disturbance[0])):
            break
    length, usable = best
    powers = [None if cut is None else periodograms(cut, rate).mean(axis=0) for cut in usable]
    numbers = (residual if len(residual[0]) else disturbance)[0]
    seen = len(numbers) / (numbers[-1] - numbers[0] + 1) if len(numbers) else 1
    hertz = np.fft.rfftfreq(length, 1 / rate)[1:-1]
    return Spectrum(mode, hertz, powers[0], powers[1], float(seen), time.monotonic())


def expected_rejection(control: Control, mode: int, cycles_per_frame: Floats) -> Floats | None:
    """Residual over disturbance, in amplitude, for the integrator that docs/control.md gives."""
    if control.delay is None or not control.is_integrator or mode >= len(control.gain):
        return None
    back = np.exp(-2j * np.pi * cycles_per_frame)
    whole, part = divmod(control.delay, 1)
    gain = control.loop_gain * control.gain[mode] * control.sensor_gain[mode]
    loop = gain * back**whole * (1 - part + part * back) / (1 - control.mult[mode] * back)
    return np.asarray(1 / np.abs(1 + loop))


class SpectrumWatcher:
    """Runs the sampler for a loop, and keeps the newest spectrum of `mode`."""

    def __init__(
        self, loop: LoopWatcher, directory: Path, modes: str, open_loop: str | None
    ) -> None:
        self.mode = 0
        self.spectrum: Spectrum | None = None
        self._loop = loop
        module = [sys.executable, "-m", "aortc.console.sampler"]
        self._process = subprocess.Popen(
            [*module, directory, modes, open_loop or ""],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, "OPENBLAS_NUM_THREADS": "1", "PYTHONSAFEPATH": "1"},
        )
        self._poller = Poller(self._ask, 0.25)

    def stop(self) -> None:
        self._poller.stop()
        self._process.kill()
        self._process.wait()

    def _ask(self) -> None:
        requests, replies, status = self._process.stdin, self._process.stdout, self._loop.status
        if not (requests and replies and status):
            return
        mode, rate = self.mode, status["rate_hz"] if self._loop.is_live() else 0
        request = {"mode": mode, "closed": status["loop"] == "closed", "rate": rate or 0}
        # If the sampler has ended, the spectrum grows old and is shown as stale.
        with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError):
            os.sched_setaffinity(self._process.pid, os.sched_getaffinity(0))
            os.write(requests.fileno(), json.dumps(request).encode() + b"\n")
            (residual, disturbance), own_rate = pickle.load(replies)
            if rate:
                self.spectrum = estimate(mode, residual, disturbance, own_rate or rate)
