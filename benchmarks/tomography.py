#!/usr/bin/env python3
"""Time `aortc tomography`, without its files.

  keck    2432 slopes and 349 actuators under seven layers, on one processor, beside pyTomoAO
          on its own example of that size (pip install pyTomoAO)
  lasers  the size of the preset lasers-8m: eight lasers, three mirrors, ten layers, nine targets

It needs `aortc` on the PATH.
"""

import argparse
import importlib
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

ARCSECOND, COUPLING, LASER_HEIGHT = np.pi / 648000, 0.15, 90000


class Case(NamedTuple):
    diameter: float
    grid: int
    subapertures: int
    lasers: int
    radius: float  # of the lasers' ring, in arcseconds
    heights: list[int]
    mirrors: list[tuple[int, int, int, float]]  # height, grid, actuators in use, pitch
    targets: list[tuple[int, int]]


CASES = {
    "keck": Case(
        10, 20, 304, 4, 7.6, [0, 500, 1000, 2000, 4000, 8000, 16000], [(0, 21, 349, 0.5)], [(0, 0)]
    ),
    "lasers": Case(
        8,
        40,
        1192,
        8,
        17.5,
        [30, 140, 280, 560, 1130, 2250, 4500, 7750, 11000, 14000],
        [(0, 41, 1292, 0.2), (6000, 43, 1400, 0.22), (13500, 43, 1400, 0.25)],
        [(x, y) for x in (-10, 0, 10) for y in (-10, 0, 10)],
    ),
}


def disc(side: int, count: int) -> NDArray[np.int64]:
    """The `count` places of a square grid that are nearest its centre, in order."""
    y, x = np.mgrid[:side, :side] - (side - 1) / 2
    return np.sort(np.argsort(np.hypot(x, y), axis=None, kind="stable")[:count])


def response_of(
    case: Case, direction: NDArray[np.float64], mirror: tuple[int, int, int, float]
) -> NDArray[np.float32]:
    """[actuators, slopes]. A Gaussian is a product of one in x and one in y."""
    height, side, count, pitch = mirror
    width, cone = case.diameter / case.grid, 1 - height / LASER_HEIGHT
    differences, means = [], []
    for angle in direction:
        at = (
            cone * width * (np.arange(2 * case.grid + 1) - case.grid) / 2
            + height * angle * ARCSECOND
        )
        pokes = COUPLING ** np.subtract.outer(np.arange(side) - (side - 1) / 2, at / pitch) ** 2
        differences.append((pokes[:, 2::2] - pokes[:, :-2:2]) / width * 1e-6 / ARCSECOND)
        means.append((pokes[:, 2::2] + 4 * pokes[:, 1::2] + pokes[:, :-2:2]) / 6)
    (row, column), (y, x) = (
        divmod(disc(side, count), side),
        divmod(disc(case.grid, case.subapertures), case.grid),
    )
    pairs = [(means[1], differences[0]), (differences[1], means[0])]
    return np.hstack([a[row][:, y].astype("f4") * b[column][:, x].astype("f4") for a, b in pairs])


def write_case(case: Case, folder: Path) -> None:
    valid = np.zeros(case.grid**2, np.float32)
    valid[disc(case.grid, case.subapertures)] = 1
    np.save(folder / "valid.npy", valid.reshape(case.grid, -1))
    angles = 2 * np.pi * np.arange(case.lasers) / case.lasers
    directions = case.radius * np.stack([np.cos(angles), np.sin(angles)], 1)
    text = f"telescope = {{ diameter = {case.diameter}; }};\n"
    text += f"atmosphere = {{ r0 = 0.15; heights = {case.heights};"
    text += f" strengths = {[1 / (1 + i) for i in range(len(case.heights))]}; }};\nsensors = {{\n"
    for i, (x, y) in enumerate(directions):
        text += f"s{i} = {{ direction = [{x:f}, {y:f}]; height = {LASER_HEIGHT}; thickness = 10000;"
        text += f' grid = {case.grid}; valid = "valid.npy"; pixel = 1; noise = 0.05; }};\n'
    text += "};\nmirrors = {\n"
    for i, (height, side, count, pitch) in enumerate(case.mirrors):
        modes = np.eye(side * side, dtype=np.float32)[disc(side, count)]
        np.save(folder / f"m{i}.npy", modes.reshape(count, side, side))
        text += f'm{i} = {{ modes = "m{i}.npy"; height = {height}; pitch = {pitch}; }};\n'
    text += "};\ntargets = {\n"
    text += "".join(f"t{i} = {{ direction = {list(at)}; }};\n" for i, at in enumerate(case.targets))
    (folder / "geometry.cfg").write_text(text + "};\n")
    blocks = [[response_of(case, at, mirror) for at in directions] for mirror in case.mirrors]
    np.save(folder / "response.npy", np.block(blocks))


def time_peer() -> float:
    """From the configuration to the matrix that takes slopes to commands."""
    peer = importlib.import_module("pyTomoAO")
    kind = importlib.import_module("pyTomoAO.reconstructor").tomographicReconstructor
    reconstructor = kind(peer.example_config("kapa"))
    start = time.perf_counter()
    reconstructor.build_reconstructor()
    matrix = reconstructor.assemble_reconstructor_and_fitting(nChannels=4, slopesOrder="simu")
    assert matrix.shape == (349, 2432)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("case", choices=CASES)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    if options.case == "keck":
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    command = ["aortc", "tomography", "geometry.cfg", "response.npy", ".", "--json"]
    with tempfile.TemporaryDirectory() as folder:
        write_case(CASES[options.case], Path(folder))
        for _ in range(options.repeats):
            report = json.loads(
                subprocess.check_output([*command, "--device", options.device], cwd=folder)
            )
            share = report["bytes"] / (8 * report["slopes"] ** 2)
            print(
                f"aortc {report['seconds']:.2f} s for {report['slopes']} slopes and"
                f" {report['modes']} modes, in {share:.2f} times the covariance's memory",
                flush=True,
            )
            if options.case == "keck":
                print(f"pyTomoAO {time_peer():.2f} s", flush=True)


if __name__ == "__main__":
    main()
