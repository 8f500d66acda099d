"""Telemetry in the Adaptive Optics Telemetry (AOT) format, through aotpy."""

from __future__ import annotations

import datetime
import math
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from aortc._blocks import finite_rows
from aortc._generations import Settings
from aortc._instrument import Mirror, Sensor, control_matrix, count_modes, mirrors, sensors
from aortc._library import Error, InputError, StrPath
from aortc._rates import frame_rates
from aortc._turbulence import REFERENCE_WAVELENGTH
from aortc._whole_file import whole_file
from aortc.quality import described_mirror, image_quality, instrument_of, mirror_pitch
from aortc.telemetry import Telemetry

if TYPE_CHECKING:
    import aotpy

_AO_MODES = ("SCAO", "SLAO", "GLAO", "MOAO", "LTAO", "MCAO")
_LARGEST_PRODUCT = 1 << 26  # elements of a control matrix that is made from its two factors
_TAI_AHEAD_NS = 37 * 10**9
_OLDEST_FRAME_NS, _CLOCK_ERROR_NS = 10 * 10**9, 10**9
_ARRAYS = (".matrix", ".modes", ".dark", ".flat", ".mask", ".valid", ".corners", ".normalize_modes")


def _import_aotpy() -> ModuleType:
    try:
        import aotpy
    except ImportError:
        raise Error('the export needs aotpy: pip install "aortc[aot]"') from None
    module: ModuleType = aotpy
    return module


def _ascii(text: str) -> str:
    """The text with other characters escaped, because FITS headers hold only ASCII."""
    return text.encode("unicode_escape").decode()


def _exposure_times(telemetry: Telemetry) -> NDArray[np.int64]:
    """In Unix time. A camera may stamp in UTC, in TAI, on a clock of its own or not at all."""
    times = seen = telemetry["seen"]
    for stamps in (telemetry["acquired"], telemetry["acquired"] - _TAI_AHEAD_NS):
        fits = (stamps > seen - _OLDEST_FRAME_NS) & (stamps < seen + _CLOCK_ERROR_NS)
        times = np.where(fits, stamps, times)
    return times


class _Export:
    def __init__(
        self, telemetry: Telemetry, instrument: Mapping[str, Any], elevation: float | None
    ) -> None:
        self.aotpy = _import_aotpy()
        self.telemetry, self.settings, self.instrument = telemetry, telemetry.settings(), instrument
        self.modes = count_modes(telemetry)
        rates, states = frame_rates(telemetry["frame"], telemetry["seen"]), set(telemetry["closed"])
        self.rate = rates[0] if len(rates) == 1 else None
        self.closed = bool(states.pop()) if len(states) == 1 else None
        self.frame_time = self._time("frames", _exposure_times(telemetry))
        self.command_time = self._time("commands", telemetry["published"])
        self.telescope = self.aotpy.MainTelescope(
            uid="telescope", enclosing_diameter=instrument.get("diameter"), elevation=elevation
        )

    def _time(self, name: str, nanoseconds: NDArray[np.int64]) -> aotpy.Time:
        frames = self.telemetry["frame"].tolist()
        return self.aotpy.Time(name, timestamps=(nanoseconds / 1e9).tolist(), frame_numbers=frames)

    def image(
        self,
        name: str,
        data: NDArray[Any] | None,
        time: aotpy.Time | None = None,
        unit: str | None = None,
    ) -> aotpy.Image | None:
        return None if data is None else self.aotpy.Image(name, data, unit=unit, time=time)

    def constant(self, key: str) -> NDArray[Any] | None:
        """The value of a key, unless it is unset, changes, or may have changed unrecorded."""
        settings = self.settings
        if key not in settings or len(self.telemetry.changes(key)):
            return None
        if not (isinstance(settings, Settings) and settings.is_sampled(key)):
            return np.asarray(settings[key])
        recorded = settings.resolved["sampled"][key] in self.telemetry
        return np.asarray(self.telemetry.setting(key)[0]) if recorded else None

    def weights(self, sensor: Sensor) -> NDArray[Any] | None:
        """What the mask multiplies each pixel by."""
        mask = self.constant(sensor.keys + "calibrate.mask")
        if mask is None or not sensor.mask_is_map:
            return mask
        return sensor.grid.astype(np.float32) if sensor.stage == "calibrate" else None

    def pixel_reference(self, sensor: Sensor) -> NDArray[Any] | None:
        """What `calibrate` subtracted from every frame, if that is known."""
        used = self.telemetry.get(sensor.columns + "reference_used")
        if used is not None and len(used := used[finite_rows(used)]):
            return used[0] if (used == used[0]).all() else None
        prefix = sensor.keys + "calibrate."
        names = (
            "reference",
            "reference_offset",
            "reference_scale",
            "normalize_reference",
            "normalize",
            "scale",
        )
        value = {
            name: self.constant(prefix + name) for name in names if prefix + name in self.settings
        }
        known = {name: each.ravel() for name, each in value.items() if each is not None}
        if len(known) < len(value) or not known.keys() & names[:2]:
            return None
        base, offset = (np.where(sensor.grid.ravel(), known.get(name, 0), 0) for name in names[:2])
        factor = known["reference_scale"]
        if known["normalize_reference"]:
            weights = self.weights(sensor)
            if weights is not None:
                base, offset = base * weights.ravel(), offset * weights.ravel()
            if known["normalize"]:
                total = base.sum(dtype=float) + offset.sum(dtype=float)
                factor = factor * known["scale"] / total if base.sum() > 0 else np.zeros(1)
        return np.asarray(factor * (base + offset), np.float32)

    def detector(self, sensor: Sensor) -> aotpy.Detector:
        name, key = sensor.name, sensor.keys + "calibrate."
        pixels, mask = self.telemetry.get(sensor.columns + "input"), self.weights(sensor)
        flat = self.constant(key + "flat")
        if mask is not None and not np.isin(mask, (0, 1)).all():
            flat = mask if flat is None else flat * mask.reshape(flat.shape)
        is_held = self.settings.get(sensor.keys + "input.sync") == "latest"
        return self.aotpy.Detector(
            uid=f"{name} camera",
            pixel_intensities=self.image(f"{name} pixels", pixels, self.frame_time),
            dark=self.image(f"{name} dark", self.constant(key + "dark")),
            flat_field=self.image(f"{name} flat", flat),
            bad_pixel_map=self.image(
                f"{name} masked pixels", None if mask is None else (mask == 0).astype(np.uint8)
            ),
            frame_rate=None if is_held else self.rate,
        )

    def sensor(self, sensor: Sensor) -> aotpy.WavefrontSensor:
        name, stage = sensor.name, sensor.stage
        vector = self.telemetry.get(sensor.columns + stage)
        values = None if vector is None else vector.reshape(len(vector), -1)[:, sensor.places]
        reference = (
            self.constant(sensor.keys + "centroid.reference")
            if stage == "centroid"
            else self.pixel_reference(sensor)
        )
        if reference is not None:
            reference = reference.ravel()[sensor.places]
        indices = None
        if sensor.grid.ndim == 2:
            indices = np.where(sensor.grid, sensor.grid.cumsum().reshape(sensor.grid.shape) - 1, -1)
        common = {
            "uid": name,
            "source": self.aotpy.NaturalGuideStar(uid=f"{name} source"),
            "n_valid_subapertures": sensor.places.shape[1],
            "measurements": self.image(f"{name} measurements", values, self.frame_time),
            "ref_measurements": self.image(f"{name} reference", reference),
            "subaperture_mask": self.image(f"{name} subapertures", indices),
            "detector": self.detector(sensor),
        }
        if stage == "calibrate":
            return self.aotpy.Pyramid(**common, dimensions=1, n_sides=4, subaperture_size=1)
        key = sensor.keys + "centroid."
        return self.aotpy.ShackHartmann(
            **common,
            centroiding_algorithm=self.settings.get(key + "method", "gravity"),
            subaperture_size=self.settings[key + "size"][0],
            mask_offsets=[self.aotpy.Coordinates(*self.settings.get(key + "origin", (0, 0)))],
        )

    def corrector(self, mirror: Mirror, described: bool) -> aotpy.WavefrontCorrector:
        """`described` says that the instrument's pitch is this mirror's."""
        moved, coordinates = mirror.moved, []
        if moved.sum() == 2:
            return self.aotpy.TipTiltMirror(uid=mirror.name, telescope=self.telescope)
        if described and (pitch := mirror_pitch(moved, self.instrument)):
            y, x = (pitch * (at - (at.min() + at.max()) / 2) for at in np.nonzero(moved))
            coordinates = list(map(self.aotpy.Coordinates, x.tolist(), y.tolist()))
        return self.aotpy.DeformableMirror(
            uid=mirror.name,
            telescope=self.telescope,
            n_valid_actuators=int(moved.sum()),
            actuator_coordinates=coordinates,
        )

    def filter(self, mirror: Mirror) -> dict[str, Any]:
        """The integrator as a time filter, if it is the whole control law and never changes."""
        settings, keeps = self.settings, "control.mult" in self.settings
        memory = self.constant("control.mult" if keeps else "control.leak")
        other_law = {
            "control.predictor",
            "control.modal_response",
            "control.filter",
            mirror.keys + "offload.frames",
        }
        if memory is None or other_law & settings.keys() or settings.get("control.auto_gain"):
            return {}
        gain, loop_gain = self.constant("control.gain"), self.constant("control.loop_gain")
        loop_mult = (
            self.constant("control.loop_mult") if "control.loop_mult" in settings else np.ones(1)
        )
        if gain is None or loop_gain is None or loop_mult is None:
            return {}
        columns = np.broadcast_arrays(
            gain * loop_gain, np.ones(self.modes), loop_mult * (-memory if keeps else memory - 1)
        )
        table = np.transpose(columns)[mirror.modes]
        return {
            "time_filter_num": self.image(f"{mirror.name} filter numerator", table[:, :1]),
            "time_filter_den": self.image(f"{mirror.name} filter denominator", table[:, 1:]),
        }

    def mirror_part(self, mirror: Mirror, described: bool) -> dict[str, Any]:
        """What the loops from every sensor to this mirror share."""
        name, moved = mirror.name, mirror.moved
        metres = self.instrument.get("mirror_unit") if described else None
        scale, unit = np.float32(metres or 1), "m" if metres else None
        commands, offset = mirror.commands(self.telemetry), self.constant(mirror.keys + "offset")
        commands = None if commands is None else scale * commands[:, moved]
        offset = None if offset is None else scale * offset.reshape(moved.shape)[moved]
        measured = self.telemetry.get("reconstruct")
        if measured is not None:
            measured = measured.reshape(len(measured), -1)[:, mirror.modes]
        delay = None if mirror.is_slow else self.constant("control.delay")
        frames_per_move = self.settings.get(mirror.keys + "offload.frames", 1)
        return self.filter(mirror) | {
            "commanded_corrector": self.corrector(mirror, described),
            "time": self.command_time,
            "closed": self.closed,
            "framerate": self.rate and self.rate / frames_per_move,
            "delay": None if delay is None else float(delay),
            "commands": self.image(f"{name} commands", commands, self.command_time, unit),
            "ref_commands": self.image(f"{name} offset", offset, unit=unit),
            "modal_coefficients": self.image(f"{name} measured modes", measured, self.frame_time),
            "modes_to_commands": self.image(
                f"{name} modes to commands", scale * mirror.maps[:, moved].T, unit=unit
            ),
        }

    def loop(
        self, sensor: aotpy.WavefrontSensor, to_modes: NDArray[Any], shared: Mapping[str, Any]
    ) -> aotpy.ControlLoop:
        name = f"{sensor.uid} to {shared['commanded_corrector'].uid}"
        to_commands = shared["modes_to_commands"].data
        small = len(to_commands) * math.prod(to_modes.shape[1:]) <= _LARGEST_PRODUCT
        product = np.tensordot(to_commands, to_modes, 1) if small else None
        return self.aotpy.ControlLoop(
            uid=name,
            input_sensor=sensor,
            measurements_to_modes=self.image(f"{name} measurements to modes", to_modes),
            control_matrix=self.image(f"{name} control matrix", product),
            **shared,
        )

    def parts(self) -> dict[str, Any]:
        units = sensors(self.settings)
        made, matrix = [self.sensor(unit) for unit in units], control_matrix(self.settings)
        blocks = [matrix[:, unit.matrix_columns] for unit in units]
        # Without a mirror's modes, the modal command is the mirror's.
        driven = mirrors(self.settings) or [
            Mirror("mirror", "project.", "", 0, np.eye(self.modes, dtype=np.float32))
        ]
        largest = described_mirror(driven)
        shared = [self.mirror_part(mirror, mirror is largest) for mirror in driven]
        return {
            "main_telescope": self.telescope,
            "sources": [sensor.source for sensor in made],
            "wavefront_sensors": made,
            "wavefront_correctors": [part["commanded_corrector"] for part in shared],
            "loops": [
                self.loop(sensor, block[mirror.modes], part)
                for mirror, part in zip(driven, shared, strict=True)
                for sensor, block in zip(made, blocks, strict=True)
            ],
        }


def _check(telemetry: Telemetry, mode: str | None, elevation: float | None) -> None:
    if elevation is not None and not 0 < elevation <= 90:
        raise InputError("elevation must be above 0 and at most 90 degrees")
    settings = telemetry.settings() if len(telemetry["frame"]) else {}
    if "reconstruct.matrix" not in settings:
        raise InputError("the export needs frames from a recording of a loop with reconstruct")
    if mode not in _AO_MODES and (mode or len(sensors(settings)) > 1):
        raise InputError(f"say which kind of system this is: mode= one of {', '.join(_AO_MODES)}")
    for key in settings:
        if key.endswith(_ARRAYS) and len(rows := telemetry.changes(key)):
            raise InputError(
                f"{key} changes at row {rows[0]}, and AOT holds only one; select() rows before or "
                "from there"
            )


def _utc(nanoseconds: int) -> datetime.datetime:
    return datetime.datetime(1970, 1, 1) + datetime.timedelta(microseconds=nanoseconds // 1000)


def to_aot(
    telemetry: Telemetry,
    *,
    mode: str | None = None,
    instrument: Mapping[str, Any] | None = None,
    elevation: float | None = None,
) -> aotpy.AOSystem:
    """An aotpy system, with a loop for each pair of a sensor and a mirror.

    `mode` is AOT's kind of system, which is "SCAO" for one sensor unless it is given. `instrument`
    overrides keys of the recorded group. AOT's r0 and seeing are those at the zenith, so they are
    left out unless the telescope's `elevation` is given, in degrees.
    """
    _check(telemetry, mode, elevation)
    export = _Export(telemetry, instrument_of(telemetry, instrument), elevation)
    quality = image_quality(telemetry, instrument=instrument)
    atmosphere = []
    if quality.r0 and quality.seeing and elevation:
        to_zenith = math.sin(math.radians(elevation)) ** (-3 / 5)
        middle = export.aotpy.Time("middle", timestamps=[float(np.mean(telemetry["seen"] / 1e9))])
        atmosphere.append(
            export.aotpy.AtmosphericParameters(
                uid="from telemetry",
                wavelength=REFERENCE_WAVELENGTH,
                time=middle,
                r0=[quality.r0 * to_zenith],
                seeing=[quality.seeing / to_zenith],
            )
        )
    return export.aotpy.AOSystem(
        ao_mode=mode or "SCAO",
        name=_ascii(export.instrument.get("name") or export.settings["name"]),
        date_beginning=_utc(int(telemetry["seen"].min())),
        date_end=_utc(int(telemetry["published"].max())),
        strehl_ratio=quality.strehl,
        strehl_wavelength=None if quality.strehl is None else quality.wavelength,
        atmosphere_params=atmosphere,
        **export.parts(),
    )


def _blank_loop_status(path: Path) -> None:
    """aotpy reads a blank status as unknown, but writes an unknown one as "Open"."""
    from astropy.io import fits

    with fits.open(path, "update") as file:
        file["AOT_LOOPS"].data["STATUS"] = ""


def export_aot(
    telemetry: Telemetry,
    path: StrPath,
    *,
    mode: str | None = None,
    instrument: Mapping[str, Any] | None = None,
    elevation: float | None = None,
    overwrite: bool = False,
) -> None:
    """Write to_aot() to a FITS file, whole or not at all."""
    path = Path(path).absolute()
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists; name a new file, or give overwrite=True")
    system = to_aot(telemetry, mode=mode, instrument=instrument, elevation=elevation)
    with whole_file(path) as draft:
        system.write_to_file(draft, "fits")
        if system.loops[0].closed is None:
            _blank_loop_status(draft)
