"""Python takes layouts, ranges and index maps from the recording, or from `aortc resolve`."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from conftest import Bench, relative_error, wait_until

import aortc

DATA = Path(__file__).parents[2] / "tests/data"
RANDOM = np.random.default_rng(9)
MAPS = RANDOM.standard_normal((3, 8)).astype("f4")
MIRROR = """project = { modes = "maps.npy"; min = -1e9; max = 1e9; devices = ["cpu"];
                        output = "dm"; };"""


def numbered(mask):
    return np.where(mask, np.cumsum(mask).reshape(mask.shape) - 1, -1)


def record(sensor, matrix, stage):
    """The matrix and the mirror's modes are both stored the unusual way round."""
    np.save("maps.npy", MAPS.T.copy())
    np.save("turned.npy", matrix.T.copy())
    stages = f'stages = ["{stage}", "reconstruct", "control", "project"];'
    with Bench(record=stages, more=sensor + MIRROR, matrix="turned.npy") as bench:
        bench.loop.set("reconstruct.normalize_modes", True)
        bench.loop.set("project.max[2:4]", 1e8)
        bench.loop.set("control.limit[1]", 1e7)
        bench.loop.close_loop()
        for frame in RANDOM.uniform(1, 9, (6, 4, 5)):
            bench.step(frame)


def check_instrument(in_use):
    telemetry = aortc.Telemetry.load("telemetry")
    system = aortc.to_aot(telemetry)
    (sensor,), (loop,) = system.wavefront_sensors, system.loops
    np.testing.assert_array_equal(sensor.subaperture_mask.data, numbered(in_use))
    modes = np.einsum("mds,tds->tm", loop.measurements_to_modes.data, sensor.measurements.data)
    assert relative_error(modes, telemetry["reconstruct"]) < 1e-5
    np.testing.assert_array_equal(loop.modes_to_commands.data, MAPS.T)
    assert telemetry.settings()["project.max"].tolist() == [1e9] * 2 + [1e8] * 2 + [1e9] * 4
    assert telemetry.settings()["control.limit"].tolist() == [np.inf, 1e7, np.inf]


@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize("stage", ["calibrate", "centroid"])
def test_the_instrument_is_as_the_loop_read_it(folder, monkeypatch, stage, backwards):
    if stage == "calibrate":
        in_use = np.arange(20).reshape(4, 5) % 3 > 0
        sensor, inputs = 'calibrate = { mask = "map.npy"; };', in_use.sum()
    else:
        in_use = np.array([[True, True], [False, True]])
        sensor = 'centroid = { grid = 2; size = 2; valid = "map.npy"; order = "xyxy"; };'
        inputs = 2 * in_use.sum()
    np.save("map.npy", numbered(in_use))
    if backwards:
        np.save("map.npy", np.where(in_use, in_use.sum() - numbered(in_use), np.nan))
        sensor = sensor.replace("};", 'map_order = "numbers"; };')
    record(sensor, RANDOM.standard_normal((3, inputs)), stage)
    with monkeypatch.context() as without_aortc:
        without_aortc.setenv("PATH", "")
        check_instrument(in_use)

    # The frames were not recorded, so aortc has to find their size from what was.
    for path in folder.glob("telemetry/*/resolved-*"):
        path.write_bytes(path.read_bytes()[:100])
    check_instrument(in_use)


def test_a_turned_matrix_is_found_from_the_number_of_modes(folder):
    matrix = RANDOM.standard_normal((3, 20)).astype("f4")
    record("", matrix, "open_loop")
    for path in folder.glob("telemetry/*/resolved-*"):
        path.unlink()
    (loop,) = aortc.to_aot(aortc.Telemetry.load("telemetry")).loops
    wanted = matrix / np.sum(matrix**2, axis=1, keepdims=True)
    assert relative_error(loop.measurements_to_modes.data[:, 0], wanted) < 1e-6


def test_a_loop_without_a_matrix_is_sized_by_its_modes(folder):
    Path("ao.cfg").write_text(
        """input = { stream = "measured"; timeout = 600; }; control = { output = "command"; };
        record = { directory = "telemetry"; stages = ["control"]; };"""
    )
    measured, loop = aortc.Stream.create("measured", (1, 3)), aortc.Loop("ao")
    with subprocess.Popen(["aortcd", "ao.cfg"]) as daemon:
        try:
            wait_until(loop.settings)
            loop.set("control.leak[1:]", 0.25)
            measured.write([1, 2, 3])
            wait_until(lambda: loop.status()["recorded"])
        finally:
            daemon.terminate()
    next(folder.glob("telemetry/*/resolved-*")).unlink()
    assert aortc.Telemetry.load("telemetry").settings()["control.leak"][1:].tolist() == [0.25] * 2


def all_settings(path):
    telemetry = aortc.Telemetry.load(path)
    rows = np.unique(telemetry["generation"], return_index=True)[1]
    return [dict(telemetry.settings(row)) for row in rows]


@pytest.mark.parametrize("name", ["format-1", "format-1-faults", "format-2"])
def test_an_old_recording_needs_no_aortc_once_it_is_resolved(folder, monkeypatch, name):
    shutil.copytree(DATA / name, "old")
    before = all_settings("old")
    # Release 0.1.0 had no such rule, so today's default must not be reported for its recordings.
    assert any(key.endswith("min_flux_share") for key in before[0]) == (name == "format-2")
    with monkeypatch.context() as without_aortc:
        without_aortc.setenv("PATH", "")
        with pytest.raises(aortc.InputError, match="aortc resolve"):
            aortc.Telemetry.load("old").settings()
    files = len(list(folder.glob("old/frames-*")))
    for said in (f"written: {files}, already there: 0", f"written: 0, already there: {files}"):
        assert said in subprocess.check_output(["aortc", "resolve", "old"], text=True)
    monkeypatch.setenv("PATH", "")
    np.testing.assert_equal(all_settings("old"), before)
    for path in (DATA / name).iterdir():
        assert (folder / "old" / path.name).read_bytes() == path.read_bytes()


def test_the_ranges_and_lists_of_format_1_are_expanded():
    settings = aortc.Telemetry.load(DATA / "format-1-faults").settings(-1)
    assert settings["control.gain"].tolist() == [0, 0, 0.3]
    assert settings["control.limit"].tolist() == [9, 9, 1e-4]
