from pathlib import Path

import aotpy
import numpy as np
import pytest
from astropy.io import fits
from conftest import MATRIX, Bench, relative_error

import aortc

FORMAT_1 = Path(__file__).parents[2] / "tests/data/format-1"


def round_trip(telemetry, **options):
    aortc.export_aot(telemetry, "night.fits", **options)
    return aotpy.AOSystem.read_from_file("night.fits")


def test_a_pixel_sensor_and_its_mirror_are_read_back(folder):
    random = np.random.default_rng(6)
    mask, dark = np.ones((4, 5), "f4"), random.uniform(0, 9, (4, 5)).astype("f4")
    maps = random.standard_normal((3, 4, 4)).astype("f4")
    mask[0, :2] = maps[:, 0, 0] = 0
    for name, array in (("mask", mask), ("dark", dark), ("maps", maps), ("other", 2 * MATRIX)):
        fits.writeto(f"{name}.fits", array)
    more = """calibrate = { mask = "mask.fits"; dark = "dark.fits"; };
        project = { modes = "maps.fits"; min = -1e9; max = 1e9; devices = ["cpu"]; output = "dm"; };
        instrument = { name = "Véga"; diameter = 1.5; mirror_unit = 2e-6; };"""
    stages = 'stages = ["input", "calibrate", "reconstruct", "project"];'
    frames = random.integers(0, 60000, (12, 4, 5)).astype("u2")
    with Bench("gain = 0.5; leak = 0.1; delay = 1.5;", stages, "u2", more) as bench:
        bench.loop.close_loop()
        for index, frame in enumerate(frames):
            if index == 10:
                bench.loop.set("reconstruct.matrix", "other.fits")
            bench.step(frame)
    whole = aortc.Telemetry.load("telemetry")
    with pytest.raises(aortc.InputError, match=r"reconstruct\.matrix changes at row 10"):
        aortc.export_aot(whole, "night.fits")
    telemetry = whole.select(slice(10))

    system = round_trip(telemetry)
    (sensor,), (mirror,), (loop,) = (
        system.wavefront_sensors,
        system.wavefront_correctors,
        system.loops,
    )
    assert (system.name, system.main_telescope.enclosing_diameter) == (r"V\xe9ga", 1.5)
    np.testing.assert_array_equal(sensor.detector.pixel_intensities.data, frames[:10])
    np.testing.assert_array_equal(sensor.detector.dark.data, dark)
    np.testing.assert_array_equal(sensor.subaperture_mask.data.ravel(), [-1, -1, *range(18)])
    np.testing.assert_array_equal(sensor.measurements.data[:, 0], (frames[:10] - dark)[:, mask > 0])
    np.testing.assert_array_equal(loop.measurements_to_modes.data[:, 0], MATRIX[:, mask > 0])
    np.testing.assert_array_equal(loop.modal_coefficients.data, telemetry["reconstruct"])
    metres = np.float32(2e-6) * telemetry["project"].reshape(10, 16)[:, 1:]
    np.testing.assert_array_equal(loop.commands.data, metres)
    assert loop.commands.unit == "m"
    assert (mirror.n_valid_actuators, loop.delay, loop.closed) == (15, 1.5, True)
    assert (mirror.actuator_coordinates[0].x, mirror.actuator_coordinates[0].y) == (-0.25, -0.75)
    assert sensor.measurements.time.frame_numbers == list(range(1, 11))
    np.testing.assert_array_equal(loop.time.timestamps, telemetry["published"] / 1e9)

    # The file's own matrix and filter give the file's commands.
    errors = np.einsum("ads,tds->ta", loop.control_matrix.data, sensor.measurements.data)
    gain, memory = loop.time_filter_num.data[0, 0], -loop.time_filter_den.data[0, 1]
    assert relative_error(memory * metres[:-1] - gain * errors[1:], metres[1:]) < 1e-5

    with pytest.raises(aortc.InputError, match="exists"):
        aortc.export_aot(telemetry, "night.fits")
    assert not list(folder.glob(".aortc-*"))


def test_a_shack_hartmann_recording_of_format_1_is_read_back():
    whole = aortc.Telemetry.load(FORMAT_1)
    telemetry = whole.select(slice(whole.changes("reconstruct.matrix")[0]))
    system = round_trip(telemetry)
    (sensor,), (loop,) = system.wavefront_sensors, system.loops
    assert isinstance(sensor, aotpy.ShackHartmann)
    assert (sensor.subaperture_mask.data >= 0).sum() == sensor.n_valid_subapertures == 12
    slopes = sensor.measurements.data
    np.testing.assert_array_equal(slopes.reshape(-1, 24), telemetry["centroid"])
    np.testing.assert_array_equal(loop.commands.data, telemetry["control"])
    modes = np.einsum("mds,tds->tm", loop.measurements_to_modes.data, slopes)
    assert relative_error(modes, telemetry["reconstruct"]) < 1e-5
