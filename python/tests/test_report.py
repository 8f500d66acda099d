import shutil
from pathlib import Path

import numpy as np
import pytest
from conftest import MATRIX, Bench, relative_error

import aortc


def test_the_daemons_rejection_is_that_of_an_integrator(folder):
    frame_of = np.linalg.pinv(MATRIX.reshape(3, 20).astype(float))
    control = 'gain = 0.4; leak = 0; delay = 1; open_loop_output = "open_loop";'
    with Bench(control, record='stages = ["reconstruct", "open_loop"];') as bench:
        command = np.zeros(3)
        bench.step(frame_of @ command)
        bench.loop.close_loop()
        for disturbance in np.random.default_rng(3).standard_normal((512, 3)):
            bench.step(frame_of @ (disturbance + command))
            command = bench.command.wait(30).ravel()
    telemetry = aortc.Telemetry.load("telemetry")

    spectra = aortc.power_spectra(telemetry, rate=1000)
    lag = np.exp(-2j * np.pi * spectra.hertz / 1000)
    assert relative_error(spectra.rejection, abs((1 - lag) / (1 - lag + 0.4 * lag))) < 0.02
    assert spectra.open_loop.sum() * spectra.hertz[0] == pytest.approx(3, rel=0.15)

    figure = aortc.plot_report(telemetry, rate=1000)
    latency, modes, power, rejection = figure.axes[:4]
    assert sum(bar.get_height() for bar in latency.patches) == 513
    residual = np.sqrt(np.mean(telemetry["reconstruct"][1:] ** 2, axis=0))
    assert relative_error(modes.lines[1].get_ydata(), residual) < 1e-5
    assert len(power.lines) == 2
    np.testing.assert_array_equal(rejection.lines[0].get_ydata(), spectra.rejection)
    figure.savefig(folder / "report.png", dpi=30)


def test_the_rejection_allows_for_the_sensors_gain():
    """The sensor reports 40% of the error, so a gain of 1 acts as 0.4 does."""
    frame_of = 0.4 * np.linalg.pinv(MATRIX.reshape(3, 20).astype(float))
    with Bench("gain = 1; leak = 0; delay = 1;", 'stages = ["reconstruct", "open_loop"];') as bench:
        command = np.zeros(3)
        bench.loop.close_loop()
        for disturbance in np.random.default_rng(3).standard_normal((512, 3)):
            bench.step(frame_of @ (disturbance + command))
            command = bench.command.wait(30).ravel()
    telemetry = aortc.Telemetry.load("telemetry")

    spectra = aortc.power_spectra(telemetry, 1000, sensor_gain=0.4)
    lag = np.exp(-2j * np.pi * spectra.hertz / 1000)
    theory = abs((1 - lag) / (1 - lag + 0.4 * lag))
    assert relative_error(spectra.rejection, theory) < 0.02
    assert relative_error(aortc.power_spectra(telemetry, 1000).rejection, theory) > 0.2
    assert "sensor gain of 1" in aortc.plot_report(telemetry).axes[3].get_title()
    figure = aortc.plot_report(telemetry, sensor_gain=[0.4, 0.5, 0.4])
    assert "sensor gain of 0.4 to 0.5" in figure.axes[3].get_title()
    with pytest.raises(aortc.InputError, match="positive"):
        aortc.power_spectra(telemetry, sensor_gain=0)


def test_a_file_without_its_settings_still_gives_a_report(folder):
    shutil.copy(Path(__file__).parents[2] / "tests/data/format-1/frames-000000.fits", folder)
    with pytest.warns(UserWarning, match="defaults are assumed"):
        figure = aortc.plot_report(aortc.Telemetry.load("frames-000000.fits"))
    assert "4 frames recorded" in figure.texts[0].get_text()


def open_loop_sine(count):
    """50 Hz, in one frame of every two at 2 kHz."""
    frame, zeros = 2 * np.arange(count), np.zeros(count, int)
    seen = 500_000 * frame
    columns = {"frame": frame, "seen": seen, "published": seen + 9000}
    modes = np.sin(2 * np.pi * 50 * frame / 2000)[:, None]
    return aortc.Telemetry(
        {**columns, "closed": zeros, "verdict": zeros, "missed": zeros, "reconstruct": modes}
    )


def test_frequencies_allow_for_the_measured_rate_and_for_skipped_frames():
    spectra = aortc.power_spectra(open_loop_sine(400))
    assert spectra.hertz[spectra.open_loop.argmax()] == pytest.approx(50)
    assert spectra.rejection is None


def test_a_report_says_what_it_lacks():
    _, _, power, rejection = aortc.plot_report(open_loop_sine(1)).axes[:4]
    assert "32 frames" in power.texts[0].get_text()
    assert "closed frames" in rejection.texts[0].get_text()
    with pytest.raises(aortc.InputError):
        aortc.plot_report(open_loop_sine(0))


def test_spectra_in_blocks_are_scipys_welch():
    from scipy.signal import welch

    frames = np.arange(9001)
    modes = np.random.default_rng(1).standard_normal((len(frames), 70), np.float32).cumsum(axis=0)
    closed = np.ones(len(frames), int)
    columns = {"frame": frames, "seen": frames * 10**6, "closed": closed, "reconstruct": modes}
    spectra = aortc.power_spectra(aortc.Telemetry(columns), sensor_gain=0.5)
    hertz, power = welch(2 * modes.astype(float), 1000, nperseg=2048, axis=0)
    np.testing.assert_allclose(spectra.hertz, hertz[1:-1])
    np.testing.assert_allclose(spectra.closed_loop, power[1:-1], rtol=1e-8)
