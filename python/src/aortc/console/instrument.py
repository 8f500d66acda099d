"""What the console needs to know of a loop's sensors, mirrors and controller."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Group = dict[str, Any]
Setting = float | str | list[float] | Group | None
ArrayOfKey = Callable[[str], Floats | None]


@dataclass(frozen=True)
class Windows:
    """The subapertures of a Shack-Hartmann sensor that are in use, in the order of its slopes."""

    corners: Floats
    """The x and y of each window's first pixel."""
    size: Floats
    interleaved: bool

    def slopes(self, vector: NDArray[Any]) -> Floats | None:
        """An x and a y for each window, or None if the vector is not of these windows."""
        count = len(self.corners)
        if vector.size < 2 * count:
            return None
        used = vector.ravel()[: 2 * count].astype(float)
        return used.reshape(count, 2) if self.interleaved else used.reshape(2, count).T


@dataclass(frozen=True)
class Sensor:
    name: str
    camera: str
    slopes: str | None
    windows: Windows | None


@dataclass(frozen=True)
class Mirror:
    name: str
    stream: str
    low: Floats
    """The limit of every actuator, or of each. It is infinite where there is none."""
    high: Floats
    slow: bool

    def limits(self, count: int) -> tuple[Floats, Floats]:
        if {self.low.size, self.high.size} <= {1, count}:
            return np.broadcast_to(self.low, count), np.broadcast_to(self.high, count)
        return np.full(count, -np.inf), np.full(count, np.inf)

    def clipped(self, shape: NDArray[Any]) -> NDArray[np.bool_]:
        """Which actuators are at a limit, apart from those switched off by equal limits."""
        low, high = self.limits(shape.size)
        values = shape.ravel()
        return np.asarray(((values <= low) | (values >= high)) & (low < high)).reshape(shape.shape)


@dataclass(frozen=True)
class Control:
    loop_gain: float
    gain: Floats
    mult: Floats
    sensor_gain: Floats
    delay: float | None
    is_integrator: bool
    """A plain integrator with fixed gains, so the fields above determine the rejection."""


@dataclass(frozen=True)
class Instrument:
    sensors: tuple[Sensor, ...]
    mirrors: tuple[Mirror, ...]
    modes: str | None
    """This field and the next two are the names of streams."""
    open_loop: str | None
    gains_in_force: str | None
    control: Control | None
    cpus: frozenset[int]

    def streams(self) -> tuple[str | None, ...]:
        return (
            *(name for sensor in self.sensors for name in (sensor.camera, sensor.slopes)),
            *(mirror.stream for mirror in self.mirrors),
            self.modes,
            self.open_loop,
            self.gains_in_force,
        )


def expand(value: Setting, count: int, key: str, array_of: ArrayOfKey, unset: float) -> Floats:
    """A per-mode or per-actuator setting, in float32. It is expanded only with a `count`."""
    ranges = value["ranges"] if isinstance(value, dict) else []
    whole = value["all"] if isinstance(value, dict) else value
    if isinstance(whole, str):
        whole = None if whole == "none" else array_of(key)
    values = np.array(unset if whole is None else whole, np.float32).ravel()
    if count and values.size != count:
        values = np.full(count, values[0] if values.size == 1 else np.nan, np.float32)
    for first, end, number in ranges:
        values[first : None if end == "end" else end] = number
    return values


def _windows(centroid: Group, path: str, array_of: ArrayOfKey) -> Windows | None:
    if "size" not in centroid:
        return None
    size = np.array(centroid["size"], float)
    if "corners" in centroid:
        if (table := array_of(f"{path}.corners")) is None:
            return None
        corners = table.reshape(-1, 2) if table.shape[-1] == 2 else table.reshape(2, -1).T
    else:
        columns, rows = centroid["grid"]
        y, x = np.divmod(np.arange(columns * rows), columns)
        corners = np.column_stack([x, y]) * centroid.get("pitch", size)
    if "valid" in centroid:
        valid = array_of(f"{path}.valid")
        if valid is None or valid.size != len(corners):
            return None
        corners = corners[valid.ravel() != 0]
    return Windows(
        np.floor(corners + centroid["origin"] + 0.5), size, centroid.get("order") == "xyxy"
    )


def _sensor(name: str, groups: Group, prefix: str, array_of: ArrayOfKey) -> Sensor:
    centroid = groups.get("centroid", {})
    windows = _windows(centroid, f"{prefix}centroid", array_of)
    return Sensor(name, groups["input"]["stream"], centroid.get("output"), windows)


def _mirror(name: str, project: Group, path: str, array_of: ArrayOfKey) -> Mirror:
    low = expand(project.get("min"), 0, f"{path}.min", array_of, -np.inf)
    high = expand(project.get("max"), 0, f"{path}.max", array_of, np.inf)
    return Mirror(name, project["output"], low, high, slow="offload" in project)


def _mirrors(settings: Group, modes: int, array_of: ArrayOfKey) -> tuple[Mirror, ...]:
    groups = [
        (name, group, f"mirrors.{name}") for name, group in settings.get("mirrors", {}).items()
    ]
    if "project" in settings:
        groups.append((settings["project"].get("output"), settings["project"], "project"))
    mirrors = tuple(_mirror(*each, array_of) for each in groups if each[1].get("output"))
    control = settings.get("control", {})
    if mirrors or not control.get("output"):
        return mirrors
    limit = expand(control.get("limit"), modes, "control.limit", array_of, np.inf)
    return (Mirror(control["output"], control["output"], -limit, limit, slow=False),)


def _control(control: Group, modes: int, array_of: ArrayOfKey) -> Control | None:
    if "loop_gain" not in control or not modes:
        return None

    def per_mode(name: str, unset: float) -> Floats:
        return expand(control.get(name), modes, f"control.{name}", array_of, unset)

    return Control(
        control["loop_gain"],
        per_mode("gain", np.nan),
        per_mode("mult", np.nan) if "mult" in control else 1 - per_mode("leak", np.nan),
        per_mode("sensor_gain", 1),
        control.get("delay"),
        not any(
            control.get(name) for name in ("predictor", "modal_response", "filter", "auto_gain")
        ),
    )


def from_settings(settings: Group, modes: int, array_of: ArrayOfKey) -> Instrument:
    """`array_of` gives the array that a key names, or None if that cannot be had."""
    sensors = [
        _sensor(name, groups, f"sensors.{name}.", array_of)
        for name, groups in settings.get("sensors", {}).items()
        if groups.get("input", {}).get("stream")
    ]
    if not sensors and settings.get("input", {}).get("stream"):
        sensors = [_sensor(settings["input"]["stream"], settings, "", array_of)]
    control = settings.get("control", {})
    return Instrument(
        tuple(sensors),
        _mirrors(settings, modes, array_of),
        settings.get("reconstruct", {}).get("output"),
        control.get("open_loop_output"),
        control.get("gain_output"),
        _control(control, modes, array_of),
        frozenset(settings.get("realtime", {}).get("cpus", ())),
    )


def from_status(status: Group) -> Instrument:
    """The streams alone, for a daemon that has stopped or cannot be asked for its settings."""
    settings: Group = {"input": {"stream": status["input"]}}
    for stage in status["stages"]:
        group = settings
        for part in stage["name"].split("."):
            group = group.setdefault(part, {})
        group["output"] = stage["output"]
    return from_settings(settings, 0, lambda key: None)
