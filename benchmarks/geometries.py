#!/usr/bin/env python3
"""Time sensors of awkward geometries with `aortc bench`, from pixels to modes.

The matrix has few modes, so that the sensor's own cost shows. Each "plain" case is there for those
after it to be compared with. With --write, the settings are kept for `aortc bench --config`.
"""

import argparse
import math
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from bench_command import bench
from numpy.typing import NDArray

MODES = 200


@dataclass
class Geometry:
    """A Shack-Hartmann or, if `size` is 0, four pupils that are `grid` pixels across."""

    grid: int
    size: int
    pitch: float = 0
    how: str = ""
    pattern: str = ""  # the key that takes an image for the windows
    each: bool = False  # one such image for each window
    pixels: str = "uint16"
    normalize: bool = False


CORRELATION = 'method = "correlation"; max_shift = {};'
WEIGHTED = 'method = "weighted"; threshold = 150;'
GEOMETRIES = {
    "plain-spots": Geometry(40, 6, how=WEIGHTED, pattern="weights"),
    "odd": Geometry(37, 7, how=WEIGHTED, pattern="weights"),
    "quad-cells": Geometry(80, 2, pitch=3),
    "fractional": Geometry(39, 5, pitch=6.37, how="threshold = 150;"),
    "overlapping": Geometry(31, 11, pitch=7.5, how="threshold = 150;"),
    "own-weights": Geometry(40, 6, how=WEIGHTED, pattern="weights", each=True),
    "float-spots": Geometry(40, 6, how=WEIGHTED, pattern="weights", pixels="float32"),
    "byte-spots": Geometry(40, 6, how="threshold = 5;", pixels="uint8"),
    "normalized-spots": Geometry(40, 6, normalize=True),
    "plain-brightest": Geometry(30, 16, how="brightest = 20;"),
    "odd-brightest": Geometry(33, 13, pitch=14.6, how="brightest = 37; threshold = 20;"),
    "wide-windows": Geometry(7, 67, how="brightest = 150;"),
    "plain-scene": Geometry(24, 20, how=CORRELATION.format(2), pattern="template"),
    "odd-scene": Geometry(25, 17, 19.3, CORRELATION.format(3), "template", each=True),
    "wide-scene": Geometry(10, 48, how=CORRELATION.format(5), pattern="template"),
    "pupils": Geometry(53, 0, normalize=True),
    "float-pupils": Geometry(91, 0, normalize=True, pixels="float32"),
}


def disc(side: int) -> NDArray[np.bool_]:
    radius = np.hypot(*(np.mgrid[:side, :side] - (side - 1) / 2)) / side
    return np.asarray((radius < 0.5) & (radius > 0.08))


def write(geometry: Geometry, folder: Path) -> Path:
    """Write the arrays and the settings, and return the path of the settings."""
    folder.mkdir(parents=True)
    random = np.random.default_rng(1)

    def save(key: str, array: NDArray[Any]) -> str:
        np.save(folder / f"{key}.npy", array.astype(np.float32))
        return f'{key} = "{key}.npy"; '

    valid, size = disc(geometry.grid), geometry.size
    calibrate, centroid = "normalize = true; " * geometry.normalize, ""
    if size:
        pitch = geometry.pitch or size
        side = math.ceil((geometry.grid - 1) * pitch) + size
        inputs = 2 * valid.sum()
        image = np.exp(-np.sum((np.mgrid[:size, :size] - (size - 1) / 2) ** 2, 0) / size)
        images = image * random.uniform(0.9, 1.1, (valid.sum() if geometry.each else 1, size, size))
        centroid = (
            f"centroid = {{ grid = {geometry.grid}; size = {size}; pitch = {pitch}; "
            f"{save('valid', valid)}{geometry.how} "
            f'{save(geometry.pattern, images) if geometry.pattern else ""}output = "slopes"; }};\n'
        )
    else:
        mask = np.tile(np.pad(valid, geometry.grid // 2), (2, 2))
        side, inputs = len(mask), mask.sum()
        calibrate += save("mask", mask) + save("reference", mask / inputs)
    calibrate += save("dark", random.uniform(90, 110, (side, side)))
    calibrate += save("flat", random.uniform(0.9, 1.1, (side, side)))
    matrix = save("matrix", random.uniform(-1, 1, (MODES, inputs)))
    (folder / "loop.cfg").write_text(
        f'input = {{ stream = "wfs"; }};\ncalibrate = {{ {calibrate}}};\n{centroid}'
        f'reconstruct = {{ {matrix}output = "modes"; }};\n'
    )
    return folder / "loop.cfg"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Other options go to aortc bench.", allow_abbrev=False
    )
    parser.add_argument("--only", nargs="+", choices=GEOMETRIES, default=list(GEOMETRIES))
    parser.add_argument("--build", type=Path, default="build", help="its folder [%(default)s]")
    parser.add_argument("--write", type=Path, metavar="FOLDER", help="and time nothing")
    arguments, options = parser.parse_known_args()
    for name in arguments.only:
        geometry = GEOMETRIES[name]
        if arguments.write:
            print(f"--config {write(geometry, arguments.write / name)} --pixels {geometry.pixels}")
            continue
        with tempfile.TemporaryDirectory() as folder:
            config = write(geometry, Path(folder) / name)
            how = ["--pixels", geometry.pixels, "--alone", "--frames", "500", *options]
            result = bench(arguments.build, "--config", config, *how)
        print(
            f"{name:17}{result['inputs']:7} pixels {result['p50']:8.1f} µs (p99 {result['p99']:.1f}"
            f", {result['missed']} missed), error {result['error']:.0e}, on {result['devices']}",
            flush=True,
        )


if __name__ == "__main__":
    main()
