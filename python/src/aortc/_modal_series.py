"""The disturbance and the residual of each mode over time, corrected for the sensor's gain."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from aortc._blocks import as_view, finite_rows, map_rows
from aortc._library import InputError
from aortc.telemetry import Telemetry


@dataclass(frozen=True)
class ModalSeries:
    """The two series have the columns "frame", "seen" and "modes"."""

    disturbance: Telemetry
    residual: Telemetry
    sensor_gain: NDArray[np.float64]  # assumed for each mode in the last frame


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
    rows = (telemetry["closed"] == closed) & finite_rows(modes)
    columns = {"frame": telemetry["frame"], "seen": telemetry["seen"], "modes": modes}
    return Telemetry(columns).select(as_view(rows))


def _vector(telemetry: Telemetry, name: str) -> NDArray[Any]:
    rows = len(telemetry["frame"])
    return telemetry.get(name, np.full((rows, 1), np.nan, np.float32)).reshape(rows, -1)


def _is_always(setting: NDArray[Any], value: float) -> bool:
    """The rows of a setting that never changed share their memory, so one row tells."""
    return bool(((setting if setting.strides[0] else setting[:1]) == value).all())


def _corrected(values: NDArray[Any], zero: NDArray[Any], gain: NDArray[Any]) -> NDArray[Any]:
    """(values − zero)/gain, in the values' own precision."""
    if _is_always(zero, 0) and _is_always(gain, 1):
        return values
    values, zero, gain = np.broadcast_arrays(values, zero, gain)
    result = np.empty(values.shape, np.result_type(values, np.float32))

    def correct(rows: slice) -> None:
        result[rows] = (values[rows] - zero[rows]) / gain[rows]

    map_rows(correct, result)
    return result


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
    # Pseudo-open-loop modes cover the same frames as the residual, so they are preferred.
    disturbance = _rows(telemetry, open_loop, closed=True)
    if not len(disturbance["frame"]):
        disturbance = _rows(telemetry, _corrected(measured, np.zeros(1), gain), closed=False)
    error = _corrected(measured, _per_mode(telemetry, "control.setpoint", 0), gain)
    last_gain = np.array(np.broadcast_to(gain[-1], modes), float)
    return ModalSeries(disturbance, _rows(telemetry, error, closed=True), last_gain)
