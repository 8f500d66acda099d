"""Power spectra of a loop's modes, and its rejection."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike, NDArray

from aortc._blocks import map_blocks
from aortc._modal_series import ModalSeries, modal_series, with_settings_if_kept
from aortc.telemetry import Telemetry

Floats = NDArray[np.float64]

FEWEST_FRAMES = 32
_LONGEST_SEGMENT = 2048
# A thread takes Python's lock for each call of numpy, so a call must have much to do.
_MODES_AT_ONCE, _SEGMENTS_AT_ONCE = 16, 16


@dataclass(frozen=True)
class Spectra:
    """One-sided power spectral densities, as (frequencies, modes), in mode units squared per Hz.

    Each is None where the telemetry has too few frames. What the sensor measured has been
    divided by `sensor_gain`, which has a value for each mode.
    """

    hertz: Floats
    open_loop: Floats | None
    closed_loop: Floats | None
    sensor_gain: Floats | None = None

    @property
    def rejection(self) -> Floats | None:
        """The amplitude of the residual over that of the disturbance, for all modes together."""
        if self.open_loop is None or self.closed_loop is None:
            return None
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.asarray(np.sqrt(self.closed_loop.sum(axis=1) / self.open_loop.sum(axis=1)))

    def of_mode(self, mode: int) -> Spectra:
        """The spectra of one mode alone."""
        parts = (self.open_loop, self.closed_loop, self.sensor_gain)
        return Spectra(self.hertz, *(None if p is None else p[..., [mode]] for p in parts))


def frame_rate(telemetry: Telemetry) -> float:
    """The camera's frame rate in Hz, measured from at least two frames."""
    frames, nanoseconds = np.diff(telemetry["frame"]), np.diff(telemetry["seen"])
    return float(1e9 / np.median(nanoseconds[frames > 0] / frames[frames > 0]))


def periodograms(segments: NDArray[np.floating[Any]], rate: float) -> Floats:
    """The density of each segment along the last axis, less its mean and through a Hann window."""
    window = np.hanning(segments.shape[-1] + 1)[:-1]
    tapered = segments - segments.mean(axis=-1, dtype=float, keepdims=True)
    tapered *= window * np.sqrt(2 / (rate * np.sum(window**2)))
    # The bin at 0 Hz has lost the mean, and the bin at the Nyquist frequency is half as wide.
    waves = np.fft.rfft(tapered).view(tapered.dtype)[..., 2:-2]
    waves *= waves
    return np.asarray(waves[..., ::2] + waves[..., 1::2])


def _welch(modes: Floats, segment: int, rate: float) -> Floats:
    """As scipy.signal.welch by default, whose import alone takes longer than all of this."""
    step = segment // 2
    count = len(modes) // step - 1

    def power_of(block: slice) -> Floats:
        total = np.zeros((block.stop - block.start, step - 1))
        for first in range(0, count, _SEGMENTS_AT_ONCE):
            end = min(first + _SEGMENTS_AT_ONCE, count) + 1
            series = modes[first * step : end * step, block].copy().T.copy()
            segments = sliding_window_view(series, segment, axis=1)[:, ::step]
            total += periodograms(segments, rate).sum(axis=1)
        return total / count

    return np.asarray(np.vstack(map_blocks(power_of, modes.shape[1], _MODES_AT_ONCE)).T)


def spectra_of(series: ModalSeries, rate: float | None) -> Spectra:
    runs = [series.disturbance.longest_run(), series.residual.longest_run()]
    usable = [run for run in runs if len(run["frame"]) >= FEWEST_FRAMES]
    if not usable:
        return Spectra(np.empty(0), None, None, series.sensor_gain)
    segment = min(min(len(run["frame"]) for run in usable) // 4 * 2, _LONGEST_SEGMENT)
    rate = (rate or frame_rate(usable[0])) / float(np.diff(usable[0]["frame"][:2])[0])
    open_loop, closed_loop = (
        _welch(run["modes"], segment, rate) if len(run["frame"]) >= FEWEST_FRAMES else None
        for run in runs
    )
    hertz = np.linspace(0, rate / 2, segment // 2 + 1, dtype=np.float64)[1:-1]
    return Spectra(hertz, open_loop, closed_loop, series.sensor_gain)


def power_spectra(
    telemetry: Telemetry, rate: float | None = None, *, sensor_gain: ArrayLike | None = None
) -> Spectra:
    """Welch's estimate on the longest unbroken runs. `rate` overrides the measured frame rate.

    `sensor_gain`, one number or one for each mode, overrides the recorded control.sensor_gain.
    """
    if not len(telemetry["frame"]):
        return Spectra(np.empty(0), None, None)
    return spectra_of(modal_series(with_settings_if_kept(telemetry), sensor_gain), rate)
