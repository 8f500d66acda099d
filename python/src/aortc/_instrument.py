"""A recorded loop's sensors, control matrix and mirrors, as the loop itself resolved them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aortc._generations import Settings, repeated
from aortc._library import InputError
from aortc.telemetry import Telemetry


@dataclass(frozen=True)
class Unit:
    """A sensor or a mirror."""

    name: str
    keys: str  # the prefix of its settings
    columns: str  # the prefix of its columns


@dataclass(frozen=True)
class Sensor(Unit):
    stage: str  # the stage whose output is the sensor's vector
    grid: NDArray[np.bool_]  # which subapertures or pixels are in use
    places: NDArray[np.intp]  # of the measurements in that vector, as (dimensions, subapertures)
    matrix_columns: NDArray[np.intp]  # of the same measurements in the control matrix
    mask_is_map: bool  # calibrate.mask is an index map, so its values are no weights


@dataclass(frozen=True)
class Mirror(Unit):
    first_mode: int
    maps: NDArray[np.float32]  # the map of each of its modes, as an image if the mirror is 2-D
    is_slow: bool = False

    @property
    def modes(self) -> slice:
        return slice(self.first_mode, self.first_mode + len(self.maps))

    @property
    def moved(self) -> NDArray[np.bool_]:
        return np.asarray((self.maps != 0).any(axis=0))

    def commands(self, telemetry: Telemetry) -> NDArray[Any] | None:
        """What the mirror was sent, or else the map of the modal command, with no offset or limit.

        A slow mirror adds up its moves, so the modal command does not tell where that mirror is.
        """
        rows = len(telemetry["frame"])
        if self.columns + "project" in telemetry:
            return telemetry[self.columns + "project"].reshape(rows, *self.maps.shape[1:])
        if "control" in telemetry and not self.is_slow:
            return np.tensordot(telemetry["control"][:, self.modes], self.maps, 1)
        return None


def count_modes(telemetry: Telemetry) -> int:
    for name in ("control", "reconstruct", "open_loop"):
        if name in telemetry:
            return math.prod(telemetry[name].shape[1:])
    raise InputError('no modes were loaded; record and load "reconstruct" or "control"')


def _resolved(settings: Mapping[str, Any]) -> Mapping[str, Any]:
    """Telemetry that was not loaded from a recording describes no instrument."""
    return settings.resolved if isinstance(settings, Settings) else {"sensors": [], "mirrors": []}


def _indices(ranges: Sequence[Sequence[int]]) -> NDArray[np.intp]:
    return np.concatenate([np.arange(*each) for each in ranges])


def _numpy_shape(sizes: Sequence[int]) -> tuple[int, ...]:
    """Of an image, or else of a flat vector."""
    return tuple(sizes[::-1]) if len(sizes) == 2 and min(sizes) > 1 else (math.prod(sizes),)


def _matrix(settings: Mapping[str, Any], reading: Mapping[str, Any]) -> NDArray[np.float32]:
    """As (outputs, inputs)."""
    array, outputs = np.asarray(settings[reading["key"]]), reading["outputs"]
    by_input = reading["layout"] == "slice-per-input"
    return array.reshape(-1, outputs).T if by_input else array.reshape(outputs, -1)


def _sensor(entry: Mapping[str, Any]) -> Sensor:
    grid = np.zeros(_numpy_shape(entry["grid"]), bool)
    grid.flat[_indices(entry["in_use"])] = True
    places, columns = (
        np.array([_indices(ranges) for ranges in entry[name]])
        for name in ("places", "matrix_columns")
    )
    name = entry["name"] or "sensor"
    is_map = entry.get("mask_is_map", False)
    return Sensor(
        name, entry["keys"], entry["columns"], entry["stage"], grid, places, columns, is_map
    )


def sensors(settings: Mapping[str, Any]) -> list[Sensor]:
    """For a loop with a control matrix."""
    entries = _resolved(settings)["sensors"]
    if entries is None:
        raise InputError("the recording has no frames, masks or darks that tell its sensors' sizes")
    return [_sensor(entry) for entry in entries]


def mirror_of(entry: Mapping[str, Any], settings: Mapping[str, Any]) -> Mirror:
    """`entry` is one of the resolved mirrors, and `settings` has the array of its modes."""
    shape = _numpy_shape(entry["shape"])
    # Nothing says where a flat list of actuators lies, so a square number is taken for a grid.
    side = math.isqrt(shape[0])
    if shape == (side * side,) and side > 2:
        shape = (side, side)
    maps = _matrix(settings, entry["matrix"]).T.reshape(-1, *shape)
    name = entry["name"] or "mirror"
    return Mirror(name, entry["keys"], entry["columns"], entry["first_mode"], maps, entry["slow"])


def mirrors(settings: Mapping[str, Any]) -> list[Mirror]:
    """The list is empty if the loop sends its modal command as it is."""
    return [mirror_of(entry, settings) for entry in _resolved(settings)["mirrors"]]


def has_slow_mirror(settings: Mapping[str, Any]) -> bool:
    return any(entry["slow"] for entry in _resolved(settings)["mirrors"])


def control_matrix(settings: Mapping[str, Any]) -> NDArray[np.float32]:
    """As (modes, inputs), with the rows scaled as the loop scaled them."""
    reading = _resolved(settings)["matrix"]
    matrix = _matrix(settings, reading)
    if "scales" in reading:
        return matrix * repeated(reading["scales"]).astype(np.float32)[:, None]
    return matrix
