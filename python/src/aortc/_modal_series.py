"""The disturbance and the residual of each mode over time, corrected for the sensor's gain."""

from __future__ import annotations

import itertools
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from aortc._blocks import as_view, finite_rows
from aortc._instrument import has_slow_mirror
from aortc._library import InputError
from aortc._residual import in_true_units, residual, unseen_command
from aortc.telemetry import Telemetry


@dataclass(frozen=True)
class ModalSeries:
    """The two series have the columns "frame", "seen" and "modes", and only good frames."""

    disturbance: Telemetry
    residual: Telemetry
    sensor_gain: NDArray[np.float64]  # assumed for each mode in the last frame
    is_pseudo_open: bool = False  # the disturbance is of closed frames
    # What each series needs, for when it is empty.
    disturbance_needs: str = 'the stage "open_loop", or frames with the loop open'
    residual_needs: str = 'closed frames of the stage "reconstruct"'


def _per_mode(telemetry: Telemetry, key: str, default: float) -> NDArray[Any]:
    """As (rows, modes) or (rows, 1)."""
    return telemetry.setting(key, default).reshape(len(telemetry["frame"]), -1)


def with_settings_if_kept(telemetry: Telemetry) -> Telemetry:
    """Drop settings that cannot be read, so that a file of frames copied alone still plots."""
    if not len(telemetry["frame"]):
        raise InputError("the telemetry holds no frames")
    try:
        telemetry.settings()
    except InputError as error:
        warnings.warn(f"{error}; the defaults are assumed", stacklevel=3)
        return Telemetry(telemetry)
    return telemetry


def _rows(telemetry: Telemetry, modes: NDArray[Any], closed: bool) -> Telemetry:
    """A held frame's modes are wild or stale, and its pseudo-open loop repeats the last one."""
    rows = (telemetry["closed"] == closed) & (telemetry.get("verdict", 0) == 0) & finite_rows(modes)
    columns = {"frame": telemetry["frame"], "seen": telemetry["seen"], "modes": modes}
    return Telemetry(columns).select(as_view(rows))


def _vector(telemetry: Telemetry, name: str) -> NDArray[Any]:
    rows = len(telemetry["frame"])
    return telemetry.get(name, np.full((rows, 1), np.nan, np.float32)).reshape(rows, -1)


def _unseen(telemetry: Telemetry, rows: slice) -> NDArray[Any] | None:
    """For rows with one control law. None unless that law has a modal response."""
    settings = telemetry.settings(rows.start)
    if "control.modal_response" not in settings:
        return None
    commands, frames = _vector(telemetry, "control")[rows], telemetry["frame"][rows]
    if "control" not in telemetry:
        return commands
    response = settings["control.modal_response"]
    return unseen_command(commands, frames, settings["control.delay"], response)


def _residual(telemetry: Telemetry, gain: NDArray[Any]) -> tuple[NDArray[Any], bool]:
    """And whether some rows had a modal response."""
    measured, setpoint = (
        _vector(telemetry, "reconstruct"),
        _per_mode(telemetry, "control.setpoint", 0),
    )
    changes = np.union1d(*map(telemetry.changes, ("control.modal_response", "control.delay")))
    laws = [slice(*pair) for pair in itertools.pairwise([0, *changes.tolist(), len(measured)])]
    unseen = [_unseen(telemetry, rows) for rows in laws]
    if all(each is None for each in unseen):
        return residual(measured, gain, setpoint), False
    gain = np.broadcast_to(gain, (len(measured), gain.shape[1]))
    parts = [
        residual(measured[rows], gain[rows], setpoint[rows], each)
        for rows, each in zip(laws, unseen, strict=True)
    ]
    return np.concatenate(parts), True


def _counts_slow_mirrors(telemetry: Telemetry) -> bool:
    return not has_slow_mirror(telemetry.settings()) or bool(
        telemetry.setting("control.counts_offload", False).all()
    )


def _check_gain(sensor_gain: ArrayLike, modes: int) -> NDArray[np.float64]:
    gain = np.asarray(sensor_gain, float).reshape(1, -1)
    if gain.size not in (1, modes) or not (np.isfinite(gain) & (gain > 0)).all():
        raise InputError(f"sensor_gain must be one positive number, or {modes} of them")
    return gain


def modal_series(telemetry: Telemetry, sensor_gain: ArrayLike | None = None) -> ModalSeries:
    """`sensor_gain` replaces the control.sensor_gain that the loop ran with."""
    measured, open_loop = _vector(telemetry, "reconstruct"), _vector(telemetry, "open_loop")
    modes = max(measured.shape[1], open_loop.shape[1])
    recorded = _per_mode(telemetry, "control.sensor_gain", 1)
    gain = recorded if sensor_gain is None else _check_gain(sensor_gain, modes)
    if sensor_gain is not None:
        if "open_loop" in telemetry and "reconstruct" not in telemetry:
            raise InputError('another sensor_gain needs the stage "reconstruct"')
        open_loop = open_loop + measured * (1 / gain - 1 / recorded)
    needs = {}
    if "open_loop" in telemetry and not _counts_slow_mirrors(telemetry):
        open_loop = np.full((len(measured), 1), np.nan)
        needs["disturbance_needs"] = "control.counts_offload, which a replay can set"
    # Pseudo-open-loop modes cover the same frames as the residual, so they are preferred.
    disturbance = _rows(telemetry, open_loop, closed=True)
    if not (is_pseudo_open := len(disturbance["frame"]) > 0):
        disturbance = _rows(telemetry, in_true_units(measured, gain), closed=False)
    error, has_response = _residual(telemetry, gain)
    if has_response:
        needs["residual_needs"] = 'every closed frame of the stages "reconstruct" and "control"'
    last_gain = np.array(np.broadcast_to(gain[-1], modes), float)
    closed = _rows(telemetry, error, closed=True)
    return ModalSeries(disturbance, closed, last_gain, is_pseudo_open, **needs)
