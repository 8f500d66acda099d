"""Vibration filters and automatic gains, in the real daemon."""

import subprocess

import numpy as np
import pytest
from conftest import MATRIX, Bench, relative_error, wait_until
from scipy import signal

import aortc

FRAME_OF = np.linalg.pinv(MATRIX.reshape(3, 20).astype(float))


def closed_loop(sos, gain, delay, leak=0.01):
    """From the disturbance to the residual, as polynomials in 1/z."""
    above, below = signal.sos2tf(sos)
    below = np.convolve(below, [1, leak - 1])
    above = gain * np.convolve(above, np.r_[np.zeros(int(delay)), 1 - delay % 1, delay % 1])
    return below, np.polynomial.polynomial.polyadd(below, above)


class Plant:
    """Two frames of delay."""

    def __init__(self, bench):
        self.bench, self.commands = bench, [np.zeros(3)] * 2

    def run(self, disturbances):
        residuals = []
        for disturbance in disturbances:
            residuals.append(disturbance + self.commands[-2])
            self.bench.step(FRAME_OF @ residuals[-1])
            self.commands.append(self.bench.command.wait(30).ravel())
        return np.array(residuals)


@pytest.mark.parametrize("delay", [1, 2, 2.5, 4])
@pytest.mark.parametrize("hertz", [[8], [50], [310], [30, 50, 120]])
def test_a_design_is_stable_and_as_deep_as_asked(hertz, delay):
    sos = aortc.vibration_filter(hertz, rate=1000, gain=0.5, sensor_gain=0.4, delay=delay)
    filtered, plain = (closed_loop(s, 0.2, delay) for s in (sos, [[1, 0, 0, 1, 0, 0]]))
    assert abs(np.roots(filtered[1])).max() < 1
    with_it, without = (abs(signal.freqz(*h, [0, *hertz], fs=1000)[1]) for h in (filtered, plain))
    assert without / with_it == pytest.approx([1] + [20] * len(hertz), rel=0.02)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"gain": 1.1}, "unstable even without"),
        ({"gain": 0.9, "hertz": 160, "width": 60}, "would make the loop unstable"),
        ({"hertz": 0.1, "depth": 1000}, "cannot be cut"),
        ({"hertz": 500}, "between 0 and 500"),
        ({"hertz": [50, 50]}, "different"),
        ({"hertz": np.nan}, "hertz"),
        ({"gain": 0}, "gain is 0"),
        ({"width": [1, 2]}, "width"),
    ],
)
def test_a_bad_design_is_refused(change, reason):
    with pytest.raises(aortc.InputError, match=reason):
        aortc.vibration_filter(**{"hertz": 50, "rate": 1000, "gain": 0.3, "delay": 2} | change)


def test_the_daemon_cuts_a_line_and_refuses_an_unstable_loop():
    line = np.sin(2 * np.pi * 50 * np.arange(300) / 1000)[:, None] * np.ones(3)
    sos = np.tile([1.0, 0, 0, 1, 0, 0], (3, 1, 1))
    sos[:2] = aortc.vibration_filter(50, rate=1000, gain=0.4, delay=2)
    with Bench("gain = 0.4; delay = 2;") as bench:
        bench.loop.set("control.filter", sos)
        bench.loop.close_loop()
        residuals = Plant(bench).run(line)
        with pytest.raises(aortc.InputError, match="unstable"):
            bench.loop.set("control.filter", np.array([[1, 0, 0, 1, -2, 1.1]]))
        with pytest.raises(aortc.InputError, match="makes the loop unstable in mode 1,"):
            bench.loop.set("control.gain[1]", 0.99)
    theory = signal.lfilter(*closed_loop(sos[0], 0.4, 2), line[:, 0])
    assert relative_error(residuals[:, 0], theory) < 1e-4
    filtered, _, plain = residuals[200:].std(axis=0)
    print(f"cut {plain / filtered:.1f} times more")
    assert plain / filtered > 15


def test_adapted_gains_are_published_recorded_and_replayed_exactly():
    control = (
        'gain = [0.1, 0.1, 0]; delay = 2; limit = 40; auto_gain = true; gain_output = "gains";'
    )
    turbulence = np.random.default_rng(2).standard_normal((4, 100, 3)).cumsum(axis=1).cumsum(axis=1)
    with Bench(control, 'stages = ["input", "reconstruct", "control", "gain"];') as bench:
        plant = Plant(bench)
        bench.loop.close_loop()
        plant.run(turbulence[0] / 100)
        bench.loop.set("control.filter", aortc.vibration_filter(50, rate=1000, gain=0.1, delay=2))
        plant.run(turbulence[1] / 100)
        bench.loop.set("control.gain[1]", 0.2)
        plant.run(turbulence[2])
        bench.loop.open_loop()
        bench.step(np.ones(20))
        bench.loop.close_loop()
        plant.run(turbulence[3] / 100)
    telemetry = aortc.Telemetry.load("telemetry")
    gains = telemetry.gains
    assert len(gains) == 401
    assert len(set(telemetry["generation"])) == 3
    assert gains[0] == pytest.approx([0.1, 0.1, 0])
    assert gains[200, 0] > 0.13
    assert gains[200, 1:] == pytest.approx([0.2, 0])
    np.testing.assert_array_equal(aortc.Stream("gains").read().ravel(), gains[-1])
    commands, errors = telemetry["control"][:100], telemetry["reconstruct"][1:100]
    assert relative_error(commands[1:], 0.99 * commands[:-1] - gains[1:100] * errors) < 1e-6
    subprocess.run(["aortc", "replay", "telemetry"], check=True)

    without = aortc.Telemetry.load("telemetry", ["reconstruct"])
    panels = {axes.get_title(): axes for axes in aortc.plot_report(without).axes}
    assert '"gain"' in panels["Gain in force"].texts[0].get_text()


class Star:
    """A normalised sensor with read noise, under turbulence of rms 1, and two frames of delay."""

    PIXELS_OF = np.linalg.pinv(np.vstack([MATRIX.reshape(3, 20), np.ones(20)]))[:, :3]

    def __init__(self, bench):
        self.bench, self.commands = bench, [np.zeros(3)] * 2
        self.random = np.random.default_rng(3)
        air = signal.lfilter([1], np.poly([0.99, 0.99]), self.random.standard_normal((3, 6000)))
        self.air = iter(air.T / air.std())

    def frame(self, flux, offset=0):
        residual = next(self.air) + offset + self.commands[-2]
        return flux * (50 + self.PIXELS_OF @ residual) + 0.02 * self.random.standard_normal(20)

    def run(self, fluxes, offset=0):
        for flux in fluxes:
            self.bench.step(self.frame(flux, offset))
            self.commands.append(self.bench.command.wait(30).ravel())

    def hide(self, frames):
        for _ in range(frames):
            before = self.bench.loop.status()["rejected"]
            self.bench.camera.write(self.frame(0))
            wait_until(lambda before=before: self.bench.loop.status()["rejected"] > before)


def test_gains_follow_a_fading_star_and_freeze_in_the_dark_saturated_or_open(folder):
    np.save("reference.npy", np.full((4, 5), 50.0))
    with Bench(
        "gain = 0.6; delay = 2; leak = 0.001; limit = 6; auto_gain = true;",
        'stages = ["input", "control", "gain"]; frames_per_file = 1000;',
        more='calibrate = { normalize = true; scale = 1000; reference = "reference.npy"; };',
    ) as bench:
        star = Star(bench)
        bench.loop.close_loop()
        star.run([*np.ones(1000), *np.geomspace(1, 0.1, 100), *np.full(2900, 0.1)])
        for _ in range(2):
            star.hide(10)
            star.run([0.1])
        star.run(np.full(60, 0.1), offset=40)  # the limit is reached within 5 frames
        bench.loop.open_loop()
        for _ in range(60):
            bench.step(star.frame(0.1))
    telemetry = aortc.Telemetry.load("telemetry")
    gains = telemetry.gains
    assert len(gains) == 4142
    assert (gains[3999] < 0.6 * gains[999]).all()
    assert (gains[3999] != gains[3998]).all()
    assert gains[4010] == pytest.approx(gains[3999], rel=0.02)
    assert (gains[4010] == gains[4021]).all()
    assert (gains[4027:] == gains[4027]).all()
    assert len(set(telemetry["generation"])) == 1

    # The gains are in each file's state, so the night's beginning is not needed.
    for file in sorted(folder.glob("telemetry/**/frames-*.fits"))[:3]:
        file.unlink()
    subprocess.run(["aortc", "replay", "telemetry"], check=True)
