"""The seeing, the residual wavefront and the Strehl ratio that telemetry implies."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from aortc._blocks import map_rows, sum_of_squares
from aortc._instrument import count_modes, mirrors
from aortc._library import InputError
from aortc._modal_series import ModalSeries, modal_series, with_settings_if_kept
from aortc._turbulence import (
    REFERENCE_WAVELENGTH,
    TurbulenceFit,
    fit_turbulence,
    fitting_variance,
    white_noise,
)
from aortc.telemetry import Telemetry

Floats = NDArray[np.float64]

_FEWEST_FRAMES = 100
_NUMBERS = ("diameter", "wavelength", "mirror_unit", "pitch", "coupling")


@dataclass(frozen=True)
class ImageQuality:
    """A figure is None where the telemetry does not tell it, and `lacks` then says why.

    Wavefront errors are rms over the pupil and over time, without piston.
    """

    r0: float | None = None  # m, at 500 nm, along the line of sight
    residual_nm: float | None = None  # as the sensor measured it, in closed loop
    noise_nm: float | None = None  # the part of that which is only the sensor's noise
    fitting_nm: float | None = None  # the turbulence that the loop's modes cannot make
    strehl: float | None = None
    wavelength: float | None = None  # m, of the Strehl ratio
    lacks: tuple[str, ...] = ()
    residual_series_nm: Floats | None = field(default=None, repr=False)  # for each closed frame
    turbulence: TurbulenceFit | None = field(default=None, repr=False)

    @property
    def seeing(self) -> float | None:
        """In arcseconds at 500 nm."""
        return self.r0 and math.degrees(0.98 * REFERENCE_WAVELENGTH / self.r0) * 3600


@dataclass(frozen=True)
class _Optics:
    """What the loop's modes do to the wavefront."""

    modes: slice
    wavefronts: Floats  # (modes, the pupil's points), in metres
    pupil: NDArray[np.bool_]
    pitch: float | None


def instrument_of(telemetry: Telemetry, given: Mapping[str, Any] | None) -> dict[str, Any]:
    """The recording's `instrument` group, with what the caller says on top."""
    for key, value in (given or {}).items():
        if key != "name" and key not in _NUMBERS:
            raise InputError(f"instrument has no {key}, but name, {', '.join(_NUMBERS)}")
        if key == "coupling" and not 0 <= value < 1:
            raise InputError("instrument.coupling must be from 0 up to 1")
        if key not in ("name", "coupling") and not 0 < value < math.inf:
            raise InputError(f"instrument.{key} must be a positive number of metres")
    settings = telemetry.settings()
    keys = [key for key in ("name", *_NUMBERS) if f"instrument.{key}" in settings]
    return {key: settings[f"instrument.{key}"] for key in keys} | dict(given or {})


def _extent(points: NDArray[np.bool_]) -> int:
    return max(int(np.ptp(place)) for place in np.nonzero(points))


def mirror_pitch(moved: NDArray[np.bool_], instrument: Mapping[str, Any]) -> float | None:
    """Unless the pitch is given, the outermost actuators are taken to be on the pupil's edge."""
    if moved.ndim != 2 or "diameter" not in instrument or moved.sum() < 2:
        return None
    return float(instrument.get("pitch") or instrument["diameter"] / _extent(moved))


def _optics(modes: slice, maps: Floats, pupil: NDArray[np.bool_], pitch: float | None) -> _Optics:
    wavefronts = maps[:, pupil]
    return _Optics(modes, wavefronts - wavefronts.mean(axis=1, keepdims=True), pupil, pitch)


def _optics_of_basis(basis: ArrayLike, modes: int, instrument: Mapping[str, Any]) -> _Optics:
    maps = np.asarray(basis, float)
    if maps.ndim != 3 or len(maps) != modes or not np.isfinite(maps).all() or not maps.any():
        raise InputError(f"basis must be {modes} finite images, and has the shape {maps.shape}")
    pupil = np.asarray((maps != 0).any(axis=0))
    diameter = instrument.get("diameter")
    return _optics(slice(None), maps, pupil, diameter and diameter / (_extent(pupil) + 1))


def _optics_of_mirror(telemetry: Telemetry, instrument: Mapping[str, Any]) -> _Optics | str:
    """The optics of the mirror with the most actuators, or a text that says what is lacking."""
    from scipy.ndimage import correlate1d  # slow to import, and not needed for streams

    found = mirrors(telemetry.settings())
    mirror = max(found, key=lambda mirror: mirror.moved.sum(), default=None)
    if mirror is None or not mirror.moved.any():
        return "r0 and nm need the modes' shapes: project.modes, or basis="
    if "mirror_unit" not in instrument:
        return "r0 and nm need instrument.mirror_unit"
    maps, pupil = instrument["mirror_unit"] * mirror.maps.astype(float), mirror.moved
    if maps.ndim == 3:
        influence = instrument.get("coupling", 0) ** (np.arange(-4.0, 5) ** 2)
        for axis in (1, 2):
            maps = correlate1d(maps, influence, axis, mode="constant")
    pitch = mirror_pitch(pupil, instrument)
    if pitch:
        y, x = (
            np.arange(size) - (place.min() + place.max()) / 2
            for size, place in zip(pupil.shape, np.nonzero(pupil), strict=True)
        )
        pupil = pupil & (pitch * np.hypot(y[:, None], x) <= 1.001 * instrument["diameter"] / 2)
    if pupil.sum() < 3:
        return "r0 and nm need a mirror with three actuators within the pupil"
    return _optics(mirror.modes, maps, pupil, pitch)


def _turbulence(series: ModalSeries, optics: _Optics, orthonormal: Floats) -> TurbulenceFit:
    disturbance = series.disturbance
    if optics.pupil.ndim != 2:
        raise InputError("r0 needs a mirror that is an image, or basis=")
    if optics.pitch is None:
        raise InputError("r0 needs instrument.diameter")
    if len(disturbance["frame"]) < _FEWEST_FRAMES:
        raise InputError(f'r0 needs {_FEWEST_FRAMES} frames of "open_loop", or with the loop open')
    modes = disturbance["modes"][:, optics.modes]
    return fit_turbulence(
        modes, disturbance["frame"], optics.wavefronts, orthonormal, optics.pupil, optics.pitch
    )


def quality_of(
    telemetry: Telemetry,
    series: ModalSeries,
    instrument: Mapping[str, Any],
    basis: ArrayLike | None,
) -> ImageQuality:
    if not len(series.disturbance["frame"]) and not len(series.residual["frame"]):
        return ImageQuality(lacks=('r0 and nm need the stage "reconstruct"',))
    optics = (
        _optics_of_mirror(telemetry, instrument)
        if basis is None
        else _optics_of_basis(basis, count_modes(telemetry), instrument)
    )
    if isinstance(optics, str):
        return ImageQuality(lacks=(optics,))
    # `to_nm` gives the coefficients of an orthonormal basis of the modes' wavefronts.
    squares, vectors = np.linalg.eigh(optics.wavefronts @ optics.wavefronts.T / optics.pupil.sum())
    independent = squares > 1e-8 * squares.max()
    squares, vectors = squares[independent], vectors[:, independent]
    # In the precision of the recorded modes, the long products take half the time.
    to_nm = (1e9 * vectors * np.sqrt(squares)).astype(np.float32)

    found: dict[str, Any] = {"wavelength": instrument.get("wavelength")}
    lacks = []
    if optics.modes != slice(None) and len(optics.wavefronts) < count_modes(telemetry):
        lacks.append("the modes that are only on other mirrors are left out")
    try:
        fit = _turbulence(series, optics, vectors / np.sqrt(squares * optics.pupil.sum()))
        fitting = fitting_variance(int(independent.sum()), instrument["diameter"], fit.r0)
        found |= {"turbulence": fit, "r0": fit.r0, "fitting_nm": 1e9 * math.sqrt(fitting)}
    except InputError as error:
        lacks.append(str(error))
    if not len(series.residual["frame"]):
        return ImageQuality(**found, lacks=(*lacks, 'nm need closed frames of "reconstruct"'))

    residual = series.residual["modes"][:, optics.modes] @ to_nm
    each = np.sqrt(np.concatenate(map_rows(lambda at: sum_of_squares(residual[at].T), residual)))
    measured, noise, disturbance = float(np.mean(each**2)), 0.0, series.disturbance
    if len(disturbance["frame"]) >= _FEWEST_FRAMES:
        modes = disturbance["modes"][:, optics.modes] @ to_nm
        noise = min(float(white_noise(modes, disturbance["frame"]).sum()), measured)
    found |= {"residual_nm": math.sqrt(measured), "noise_nm": math.sqrt(noise)}
    if found["wavelength"]:
        variance = measured - noise + found.get("fitting_nm", 0) ** 2
        found["strehl"] = math.exp(-variance * (2e-9 * math.pi / found["wavelength"]) ** 2)
    else:
        lacks.append("the Strehl ratio needs instrument.wavelength")
    return ImageQuality(**found, residual_series_nm=each, lacks=tuple(lacks))


def image_quality(
    telemetry: Telemetry,
    *,
    instrument: Mapping[str, Any] | None = None,
    basis: ArrayLike | None = None,
    sensor_gain: ArrayLike | None = None,
) -> ImageQuality:
    """r0 from the disturbance, and the residual and Strehl ratio of the closed loop.

    `instrument`, such as {"diameter": 8}, overrides keys of the recorded group. `basis` is each
    mode's wavefront in metres, as an image that is 0 outside the pupil, for loops whose mirror does
    not tell it. `sensor_gain` overrides the recorded control.sensor_gain.
    """
    telemetry = with_settings_if_kept(telemetry)
    series = modal_series(telemetry, sensor_gain)
    return quality_of(telemetry, series, instrument_of(telemetry, instrument), basis)
