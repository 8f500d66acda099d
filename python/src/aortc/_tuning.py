"""What a tuner found, as far as the recorded settings tell."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True)
class Findings:
    """Over the modes in use."""

    sensor_gain: float
    predicted_share: float


def is_tuned(settings: Mapping[str, Any]) -> bool:
    """A tuner guards its predictor, and the daemon ends its dither with it."""
    return bool(settings.get("control.predictor_guard") and np.any(settings.get("control.dither")))


def findings_in(settings: Mapping[str, Any]) -> Findings | None:
    if not is_tuned(settings):
        return None
    mix = 0 if settings.get("control.predictor") is None else settings["control.predictor_mix"]
    values = (settings["control.gain"], settings["control.sensor_gain"], mix)
    gain, sensor_gain, mixes = np.broadcast_arrays(*(np.ravel(each) for each in values))
    used = gain > 0
    if not used.any():
        return None
    return Findings(float(np.median(sensor_gain[used])), float(np.mean(mixes[used] > 0)))


def plot_findings(axes: Axes, findings: list[tuple[float, Findings]]) -> None:
    times = [time for time, _ in findings]
    gains = [each.sensor_gain for _, each in findings]
    axes.plot(times, gains, "o-", ms=4, color="tab:blue")
    axes.set(title="What the tuner found", ylim=(0, 1.25 * max(gains)))
    axes.set_ylabel("median sensor gain", color="tab:blue")
    other = axes.twinx()
    shares = [100 * each.predicted_share for _, each in findings]
    other.plot(times, shares, "s-", ms=4, color="tab:purple")
    other.set_ylabel("modes predicted (%)", color="tab:purple")
    other.set_ylim(-5, 105)
