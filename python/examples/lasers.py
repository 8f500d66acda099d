#!/usr/bin/env python3
"""Close a tomographic loop on four lasers and a star, and compare it with two float64 controllers.

HCIPy makes three layers of air. Each sensor reports the mean gradient over the lit part of its
subapertures, with noise. `aortc tomography` makes the matrix from a geometry file, and the daemon
runs it in pseudo-open loop. One rival is the minimum-variance controller of this simulator's own
linear maps, and the other is least squares. It needs `aortc` and `aortcd` on the PATH.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import hcipy
import numpy as np
import scipy.linalg
import scipy.sparse
from astropy.io import fits
from common import daemon
from numpy.typing import NDArray

import aortc

Floats = NDArray[np.float64]
Sparse: TypeAlias = scipy.sparse.csr_array
Controller = Callable[[Floats], Floats]

ARCSECOND = np.pi / 648000
DIAMETER, OBSTRUCTION = 4.0, 0.8  # m
R0, OUTER_SCALE = 0.125, 25.0  # m, at 500 nm
HEIGHTS, STRENGTHS = [0.0, 4000.0, 10000.0], [0.55, 0.25, 0.2]
WINDS = [(8.0, 0.0), (-6.0, 9.0), (3.0, -17.0)]  # m/s
CELLS, SIDE = 50, 80  # of the simulator's grid: across the pupil, and across a layer
CELL = DIAMETER / CELLS
RATE, DELAY, GAIN, LEAK, SETTLING = 500, 2, 0.45, 0.002, 40
PIXEL, NOISE, STAR_NOISE, COUPLING = 0.5, 0.06, 0.006, 0.2  # arcseconds, pixels, pixels


class Sensor(NamedTuple):
    direction: tuple[float, float]
    height: float = 30000
    grid: int = 10
    rotation: float = 0
    shift: tuple[float, float] = (0, 0)
    noise: float = NOISE


class Mirror(NamedTuple):
    height: float
    grid: int
    pitch: float
    scale: float  # µm of wavefront for a command of 1, which aortc is not told


SENSORS = {
    "north": Sensor((0, 15)),
    "east": Sensor((15, 0), rotation=20),
    "south": Sensor((0, -15), shift=(0.1, -0.05)),
    "west": Sensor((-15, 0)),
    "star": Sensor((0, 0), np.inf, grid=1, noise=STAR_NOISE),
}
MIRRORS = {"ground": Mirror(0, 11, 0.4, -2.0), "high": Mirror(9000, 11, 0.5, 0.7)}
FIELD = [(0.0, 0.0), (7.0, 7.0), (-7.0, 7.0), (7.0, -7.0), (-7.0, -7.0)]


def is_lit(points: Floats) -> NDArray[np.bool_]:
    radius = np.hypot(*points.T)
    return np.asarray((radius < DIAMETER / 2) & (radius > OBSTRUCTION / 2))


def square(count: int, spacing: float) -> Floats:
    return np.asarray(hcipy.make_uniform_grid([count] * 2, count * spacing).points)


def interpolation(points: Floats) -> Sparse:
    """From a layer's pixels to those points."""
    place = points / CELL + (SIDE - 1) / 2
    whole = np.floor(place).astype(int)
    matrix = scipy.sparse.csr_array((len(points), SIDE * SIDE))
    for corner in [(0, 0), (1, 0), (0, 1), (1, 1)]:
        weights = np.prod(1 - np.abs(place - whole - corner), axis=1)
        pixels = (whole + corner) @ [1, SIDE]
        matrix += scipy.sparse.csr_array((weights, (range(len(points)), pixels)), matrix.shape)
    return matrix


class View:
    """A linear measure of the wavefront at some points of the pupil, towards one star."""

    def __init__(
        self, measure: Sparse, points: Floats, direction: tuple[float, float], height: float
    ) -> None:
        def crossing(at: float) -> Floats:
            return np.asarray((1 - at / height) * points + at * ARCSECOND * np.array(direction))

        self.layers = [measure @ interpolation(crossing(at)) for at in HEIGHTS]
        self.mirrors = []
        for mirror in MIRRORS.values():
            gaps = crossing(mirror.height)[:, None] - square(mirror.grid, mirror.pitch)
            pokes = COUPLING ** ((gaps**2).sum(axis=2) / mirror.pitch**2)
            self.mirrors.append(mirror.scale * (measure @ pokes))


def sensor_view(sensor: Sensor) -> tuple[View, NDArray[np.bool_], Floats]:
    """Also gives the valid subapertures, and the variance of each slope's noise."""
    cos, sin = np.cos(np.radians(sensor.rotation)), np.sin(np.radians(sensor.rotation))
    turn = np.array([[cos, sin], [-sin, cos]])
    lit = is_lit(square(CELLS, CELL) @ turn + sensor.shift)
    size = CELLS // sensor.grid
    bins = scipy.sparse.kron(scipy.sparse.eye(sensor.grid), np.ones((1, size)))
    sums = scipy.sparse.csr_array(scipy.sparse.kron(bins, bins).multiply(lit))
    share = sums.sum(axis=1) / size**2
    valid = share > 0.4
    means = scipy.sparse.diags(1 / sums.sum(axis=1)[valid]) @ sums[np.flatnonzero(valid)]
    step = scipy.sparse.diags([-1.0, 1.0], [0, 1], (CELLS, CELLS + 1))
    gradients = [scipy.sparse.kron(abs(step) / 2, step), scipy.sparse.kron(step, abs(step) / 2)]
    slopes = scipy.sparse.vstack([means @ each for each in gradients])
    slopes *= 1e-6 / (CELL * PIXEL * ARCSECOND)
    corners = square(CELLS + 1, CELL) @ turn + sensor.shift
    variance = sensor.noise**2 / (share[valid] if sensor.grid > 1 else np.ones(1))
    return View(slopes, corners, sensor.direction, sensor.height), valid, np.tile(variance, 2)


class Telescope:
    """The linear maps, and what the air does to each sensor and target over some frames."""

    def __init__(self, frames: int, seed: int) -> None:
        views, self.valid, variances = zip(*map(sensor_view, SENSORS.values()), strict=True)
        self.views, self.variances = views, np.concatenate(variances)
        self.sizes = [len(each) for each in variances]
        tilts = [np.kron(np.eye(2), np.full((n // 2, n // 2), 2 / n)) for n in self.sizes]
        tilts[-1] *= 0
        self.untilt = np.eye(sum(self.sizes)) - scipy.linalg.block_diag(*tilts)
        pupil = square(CELLS + 1, CELL)
        pupil = pupil[is_lit(pupil)]
        self.targets = [View(scipy.sparse.eye(len(pupil)), pupil, at, np.inf) for at in FIELD]
        self.to_slopes = [
            scipy.sparse.vstack([view.layers[i] for view in views]) for i in range(len(HEIGHTS))
        ]
        self.sky = self.blow(frames, seed)
        noise = np.random.default_rng(seed).normal(size=(frames, len(self.variances)))
        self.slopes = noise * np.sqrt(self.variances)
        for to_slopes, screens in zip(self.to_slopes, self.sky, strict=True):
            self.slopes += screens @ to_slopes.T
        self.slopes = self.slopes @ self.untilt

    @staticmethod
    def blow(frames: int, seed: int) -> list[NDArray[np.float32]]:
        grid = hcipy.make_uniform_grid([SIDE] * 2, SIDE * CELL)
        total = hcipy.Cn_squared_from_fried_parameter(R0, 500e-9)
        sky = []
        for i, (share, wind) in enumerate(zip(STRENGTHS, WINDS, strict=True)):
            layer = hcipy.InfiniteAtmosphericLayer(
                grid, share * total, OUTER_SCALE, np.array(wind), seed=10 * seed + i
            )
            screens = np.empty((frames, SIDE * SIDE), np.float32)
            for frame in range(frames):
                layer.evolve_until(frame / RATE)
                screens[frame] = layer.phase_for(1) * 1e6 / (2 * np.pi)
            sky.append(screens)
        return sky


class Instrument:
    """The telescope with one mirror and one target, or with both mirrors and the whole field."""

    def __init__(self, telescope: Telescope, mirrors: int) -> None:
        self.telescope = telescope
        self.mirrors = dict(list(MIRRORS.items())[:mirrors])
        self.targets = telescope.targets[: 1 if mirrors == 1 else None]
        self.response = np.vstack([np.hstack(view.mirrors[:mirrors]) for view in telescope.views])
        self.surfaces = [np.hstack(target.mirrors[:mirrors]) for target in self.targets]

    def error(self, commands: Floats) -> float:
        """The rms over the targets in nm, when each frame meets those commands."""
        variances = []
        frames = slice(SETTLING, len(commands), max(1, len(commands) // 500))
        for target, surfaces in zip(self.targets, self.surfaces, strict=True):
            wavefronts = commands[frames] @ surfaces.T
            for to_target, screens in zip(target.layers, self.telescope.sky, strict=True):
                wavefronts += screens[frames] @ to_target.T
            variances.append(wavefronts.var(axis=1).mean())
        return float(1000 * np.sqrt(np.mean(variances)))

    def run(self, controller: Controller) -> float:
        seen = np.zeros((len(self.telescope.slopes) + DELAY, self.response.shape[1]))
        response = self.telescope.untilt @ self.response
        for frame, slopes in enumerate(self.telescope.slopes):
            seen[frame + DELAY] = controller(slopes + response @ seen[frame])
        return self.error(seen[:-DELAY])

    def minimum_variance(self) -> Floats:
        telescope = self.telescope
        offsets = hcipy.CartesianGrid(hcipy.RegularCoords([CELL] * 2, [SIDE] * 2, [0, 0]))
        table = hcipy.phase_covariance_von_karman(R0, OUTER_SCALE)(offsets).shaped
        gaps = np.abs(np.subtract.outer(range(SIDE), range(SIDE)))
        covariance = np.asarray(table)[gaps[:, None, :, None], gaps[None, :, None, :]]
        covariance = covariance.reshape(SIDE**2, -1) * (0.5 / (2 * np.pi)) ** 2
        surfaces = [each - each.mean(axis=0) for each in self.surfaces]
        slopes, wanted = np.diag(telescope.variances), np.zeros(self.response.T.shape)
        for i, share in enumerate(STRENGTHS):
            cross = share * (telescope.to_slopes[i] @ covariance).T
            slopes += telescope.to_slopes[i] @ cross
            for target, each in zip(self.targets, surfaces, strict=True):
                wanted += each.T @ (target.layers[i] @ cross)
        normal = sum(each.T @ each for each in surfaces)
        seen = scipy.linalg.orth(telescope.untilt)
        estimator = seen @ np.linalg.solve(seen.T @ slopes @ seen, seen.T)
        units = np.concatenate([np.full(m.grid**2, m.scale**2) for m in self.mirrors.values()])
        price = 1e-3 * np.mean(np.diag(normal) / units) * np.diag(units)
        return np.asarray(np.linalg.solve(normal + price, wanted) @ estimator)

    def in_float64(self, matrix: Floats, pseudo_open_loop: bool) -> float:
        past = [np.zeros(len(matrix))] * DELAY
        seen_before = np.eye(len(matrix)) - matrix @ self.response

        def control(slopes: Floats) -> Floats:
            error = matrix @ slopes + pseudo_open_loop * (seen_before @ past[-DELAY])
            past.append((1 - LEAK) * past[-1] - GAIN * error)
            return past[-1]

        return self.run(control)

    def least_squares(self) -> float:
        """With the best of a few cutoffs."""
        response = self.telescope.untilt @ self.response
        return min(
            self.in_float64(np.linalg.pinv(response, cutoff), False) for cutoff in (0.01, 0.03, 0.1)
        )

    def geometry(self, r0: float, strengths: list[float]) -> str:
        sensors = "".join(
            f"{name} = {{ direction = {list(s.direction)}; grid = {s.grid}; pixel = {PIXEL};"
            f' noise = {s.noise}; valid = "{name}.npy"; rotation = {s.rotation};'
            f" shift = {list(s.shift)}; {f'height = {s.height};' * (s.grid > 1)} }};\n"
            for name, s in SENSORS.items()
        )
        mirrors = "".join(
            f"{name} = {{ grid = {m.grid}; pitch = {m.pitch}; height = {m.height};"
            f" coupling = {COUPLING}; }};\n"
            for name, m in self.mirrors.items()
        )
        targets = "".join(
            f"t{i} = {{ direction = {list(FIELD[i])}; }};\n" for i in range(len(self.targets))
        )
        return f"""
            telescope = {{ diameter = {DIAMETER}; obstruction = {OBSTRUCTION}; }};
            atmosphere = {{ r0 = {r0}; outer_scale = {OUTER_SCALE};
                            heights = {HEIGHTS}; strengths = {strengths}; }};
            sensors = {{ {sensors} }}; mirrors = {{ {mirrors} }}; targets = {{ {targets} }};"""

    def tomography(
        self, folder: Path, r0: float, strengths: list[float], *more: str
    ) -> dict[str, Any]:
        for (name, sensor), valid in zip(SENSORS.items(), self.telescope.valid, strict=True):
            np.save(folder / f"{name}.npy", valid.reshape(sensor.grid, -1).astype(float))
        np.save(folder / "response.npy", self.response.T)
        (folder / "geometry.cfg").write_text(self.geometry(r0, strengths))
        command = ["aortc", "tomography", "geometry.cfg", "response.npy", ".", "--json", *more]
        return dict(json.loads(subprocess.check_output(command, cwd=folder)))

    def in_daemon(self, folder: Path, record: bool = False) -> float:
        sensors = "".join(
            f'{name} = {{ input = {{ stream = "{name}"; sync = "count"; timeout = 60; }}; }};'
            for name in SENSORS
        )
        settings = f"""
            streams = {{ directory = "."; }}; sensors = {{ {sensors} }};
            reconstruct = {{ matrix = "control.fits"; devices = ["cpu"]; }};
            control = {{ gain = {GAIN}; leak = {LEAK}; delay = {DELAY}; devices = ["cpu"];
                         modal_response = "modal_response.fits"; output = "command"; }};
            {'record = { directory = "night"; };' * record}"""
        cameras = [
            aortc.Stream.create(name, (1, size), directory=folder)
            for name, size in zip(SENSORS, self.telescope.sizes, strict=True)
        ]
        with daemon(folder, settings) as loop:
            loop.zero()
            command = aortc.Stream("command", directory=folder)

            def control(slopes: Floats) -> Floats:
                parts = np.split(slopes, np.cumsum(self.telescope.sizes)[:-1])
                for camera, part in zip(cameras, parts, strict=True):
                    camera.write(part[None])
                return np.asarray(command.wait(timeout=30), float).ravel()

            loop.close_loop()
            return self.run(control)


def compare(instrument: Instrument, folder: Path, profile: bool) -> bool:
    report = instrument.tomography(folder, R0, STRENGTHS)
    expected = np.sqrt(np.mean([target["error_nm"] ** 2 for target in report["targets"]]))
    matrix = np.asarray(fits.getdata(folder / "control.fits"), float)
    found = instrument.error(-instrument.telescope.slopes @ matrix.T)
    ours = instrument.in_daemon(folder)
    best, plain = (
        instrument.in_float64(instrument.minimum_variance(), True),
        instrument.least_squares(),
    )
    print(
        f"{len(instrument.mirrors)} mirrors: {ours:.1f} nm; minimum variance in float64 {best:.1f},"
        f" least squares {plain:.1f}; without lag {found:.1f}, and expected {expected:.1f}",
        flush=True,
    )
    good = ours < 1.03 * best and ours < plain and abs(expected / found - 1) < 0.15
    if not profile:
        return bool(good)
    guess = [0.9, 0.09, 0.01]
    instrument.tomography(folder, 2 * R0, guess)
    guessed = instrument.in_daemon(folder, record=True)
    report = instrument.tomography(folder, 2 * R0, guess, "--profile", "night")
    fitted = instrument.in_daemon(folder)
    shares = ", ".join(f"{layer['strength']:.2f}" for layer in report["fitted_layers"])
    print(f"  a wrong profile leaves {guessed:.1f} nm, and one fitted to that night {fitted:.1f}:")
    print(f"  r0 {report['r0']:.3f} m and shares {shares}, from {report['fitted_frames']} frames")
    return bool(good and fitted < 1.04 * ours)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=20 * RATE)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    if options.frames < 600:
        parser.error("--frames must be at least 600, for a profile")
    telescope = Telescope(options.frames, options.seed)
    good = True
    for mirrors in (1, 2):
        with tempfile.TemporaryDirectory() as name:
            good &= compare(Instrument(telescope, mirrors), Path(name), profile=mirrors == 1)
    return 0 if good else 1


if __name__ == "__main__":
    sys.exit(main())
