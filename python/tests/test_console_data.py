"""What the console computes, which needs no window."""

import json
import pickle
import queue
import subprocess
import sys
import threading

import numpy as np
import pytest
from conftest import MATRIX, Bench, relative_error, wait_until
from scipy import signal

import aortc
from aortc.console import instrument, spectrum
from aortc.console.__main__ import parse
from aortc.console.commands import Commander
from aortc.console.history import History, recent_latency
from aortc.console.sampler import Ring
from aortc.console.watch import condition_of

NOTHING = (np.empty(0, np.int64), np.empty(0, np.float32))


def of_loop(loop):
    return instrument.from_settings(
        loop.settings_dict(), loop.status()["modes"], loop.get_array, loop.resolved()
    )


def test_closed_locked_and_in_trouble_look_different():
    with Bench(control="gain = 0.5; max_rejected = 1000;") as bench:
        rng, command = np.random.default_rng(1), np.zeros(3)
        to_pixels = np.linalg.pinv(MATRIX.reshape(3, -1))

        def shown():
            condition = condition_of(bench.loop.status())
            return condition.word, condition.tone

        with pytest.raises(aortc.Error, match="is open: not closed since"):
            bench.loop.wait_until_locked()
        bench.loop.close_loop()
        with pytest.raises(TimeoutError, match="has not locked"):
            bench.loop.wait_until_locked(0.02)
        for frame in range(150):
            bench.step((to_pixels @ (1 + command + rng.normal(0, 0.01, 3))).reshape(4, 5))
            command = bench.command.read().ravel()
            if frame == 10:
                wait_until(lambda: shown() == ("CLOSED", "plain"))
        bench.loop.wait_until_locked()
        assert shown() == ("CLOSED", "good")

        def spoil():
            bench.camera.write(np.full((4, 5), np.nan))
            return shown() == ("CLOSED", "alarm")

        wait_until(spoil)
        assert "not finite" in condition_of(bench.loop.status()).reason


def test_a_spectrum_is_scipys_welch():
    values = np.random.default_rng(1).standard_normal(4096).astype(np.float32)
    found = spectrum.estimate(0, (np.arange(4096) + 7, values), NOTHING, 500)
    hertz, power = signal.welch(values.astype(float), 500, nperseg=1024)
    assert np.allclose(found.hertz, hertz[1:-1])
    assert relative_error(found.residual, power[1:-1]) < 1e-9
    assert found.disturbance is None and found.seen == 1


def test_rejection_with_missed_frames_follows_theory():
    rng, count, gain, mult = np.random.default_rng(2), 8192, 0.4, 0.99
    disturbance = signal.lfilter([1], [1, -0.8], rng.standard_normal(count))
    residual, command = np.zeros(count), np.zeros(count + 3)
    for t in range(count):  # a delay of 2.25 frames
        residual[t] = disturbance[t] + 0.75 * command[t + 1] + 0.25 * command[t]
        command[t + 3] = mult * command[t + 2] - gain * residual[t]
    seen = np.flatnonzero((rng.random(count) > 0.002) & (np.arange(count) // 100 != 40))
    found = spectrum.estimate(0, (seen, residual[seen]), (seen, disturbance[seen]), 1000)
    control = instrument.Control(2, np.array([gain / 2]), np.array([mult]), np.ones(1), 2.25, True)
    expected = spectrum.expected_rejection(control, 0, found.hertz / 1000)
    assert relative_error(np.sqrt(found.residual / found.disturbance), expected) < 0.03
    sparse = spectrum.estimate(0, (seen[::2], residual[seen[::2]]), NOTHING, 1000)
    assert sparse.residual is None and sparse.seen == pytest.approx(0.5, abs=0.01)


def test_the_frame_rate_allows_for_missed_frames_and_a_pause():
    ring = Ring()
    for number in range(1, 20_000):
        if number % 7:
            ring.add(number, number / 500 + 30 * (number > 19_000), np.zeros(3))
    assert ring.rate() == pytest.approx(500)


def test_frames_from_before_a_change_of_rate_are_forgotten():
    ring = Ring()
    for number in range(1, 3000):
        ring.add(number, min(number, 2000) / 500 + max(number - 2000, 0) / 200, np.zeros(3))
    assert ring.rate() == pytest.approx(200)
    assert 2000 < ring.series(0)[0][0] < 2100


def test_the_sampler_forgets_the_frames_around_a_held_one(folder):
    modes = aortc.Stream.create("modes", (1, 2))
    command = [sys.executable, "-m", "aortc.console.sampler", folder, "modes", ""]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as sampler:

        def ask(held):
            request = {"mode": None, "closed": True, "rate": 1000, "held": held}
            sampler.stdin.write(json.dumps(request).encode() + b"\n")
            sampler.stdin.flush()
            return pickle.load(sampler.stdout)[0][0][1].tolist()

        ask(0), ask(0)
        modes.write([1, 2])
        ask(0), ask(0), ask(0)
        modes.write([900, 900])
        ask(0), ask(1)
        modes.write([3, 4])
        ask(1)
        assert ask(1) == [[1, 2], [3, 4]]


def test_the_sampler_keeps_open_and_closed_frames_apart(folder):
    modes = aortc.Stream.create("modes", (1, 3))
    command = [sys.executable, "-m", "aortc.console.sampler", folder, "modes", ""]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as sampler:

        def ask(closed):
            request = {"mode": 2, "closed": closed, "rate": 1000}
            sampler.stdin.write(json.dumps(request).encode() + b"\n")
            sampler.stdin.flush()
            return [values.tolist() for _, values in pickle.load(sampler.stdout)[0]]

        ask(False), ask(False)
        for value in (1, 2, 3):
            modes.write([0, 0, value])
            ask(False), ask(False)
        assert ask(False) == [[], [1, 2, 3]]
        modes.write([0, 0, 4])  # after the loop closed, and before the console knew
        ask(False), ask(True)
        modes.write([0, 0, 5])
        ask(True)
        assert ask(True) == [[5], [1, 2, 3]]
    assert sampler.returncode == 0


@pytest.mark.parametrize(
    "layout",
    [
        "grid = [3, 2]; pitch = 5.5; origin = [1, 2];",
        'corners = "stream:table"; origin = [1, 0]; order = "xyxy";',
        'corners = "stream:rows";',
        'corners = "stream:rows"; map_order = "numbers";',
    ],
)
def test_arrows_belong_to_the_windows_that_the_daemon_uses(layout):
    table = np.array([[0, 0], [6, 1], [12, 0], [1, 7], [7, 8], [13, 9]])
    for name, values in {
        "table": table,
        "rows": table.T,
        "valid": np.array([4, -1, 0, 2, 1, 3] if "map_order" in layout else [1, 0, 1, 1, 1, 1]),
    }.items():
        aortc.Stream.create(name, values.shape).write(values)
    camera, slopes = aortc.Stream.create("wfs", (14, 18)), aortc.Stream.create("slopes", (1, 10))
    with open("sh.cfg", "w") as file:
        file.write('input = { stream = "wfs"; };')
        file.write(
            f'centroid = {{ size = 4; valid = "stream:valid"; output = "slopes"; {layout} }};'
        )
    with subprocess.Popen(["aortcd", "sh.cfg"]) as daemon:
        try:
            wait_until(aortc.Loop("sh").settings)
            windows = of_loop(aortc.Loop("sh")).sensors[0].windows
            spots = np.array([[0, 3], [3, 0], [0, 0], [3, 3], [1, 2]])
            frame = np.zeros(camera.shape)
            frame[tuple((windows.corners.astype(int) + spots).T[::-1])] = 1
            camera.write(frame)
            # Slopes count from true centres, which lie up to half a pixel from the rounded ones.
            assert np.abs(windows.slopes(slopes.wait(30)) - (spots - 1.5)).max() <= 0.5
        finally:
            daemon.terminate()


def test_gains_and_limits_come_from_arrays_and_ranges():
    with Bench() as bench:
        bench.loop.load_matrix([0.1, 0.2, 0.3], "control.gain")
        bench.loop.set("control.gain[2:]", 0.75)
        bench.loop.set("control.limit", [0.1, 0, 2])
        found = of_loop(bench.loop)
        assert instrument.from_status(bench.loop.status()).streams() == found.streams()
    assert np.allclose(found.control.gain, [0.1, 0.2, 0.75])
    assert found.mirrors[0].clipped(np.float32([-0.1, 0, 1.9])).tolist() == [True, False, False]


def test_history_keeps_a_night_and_its_worst_latency():
    history = History()
    for second in range(0, 50000, 8):
        history.add(second, [second, np.nan, 1, 5, 900 if second == 20000 else 9])
    seconds, night = history.series(43200, 50000)
    assert np.allclose(night["closed residual"][:-1], seconds[:-1] + 50000 + 32)
    assert np.isnan(night["open residual"]).all() and np.count_nonzero(night["p99"] == 900) == 1
    assert np.isnan(history.series(120, 50200)[1]["flux"]).all()


def test_latency_is_of_the_frames_between_two_statuses():
    def status(counts, started=1):
        bins = [{"from_us": at, "to_us": at + 2, "frames": n} for at, n in counts.items()]
        return {"started": started, "latency_histogram": bins}

    assert recent_latency(status({4: 10**6}), status({4: 10**6, 8: 98, 30: 2})) == (9, 31)
    assert np.isnan(recent_latency(status({4: 5}), status({4: 9}, started=2))).all()


def test_open_overtakes_a_slow_close_and_has_the_last_word():
    sent, outcomes, arrives = [], queue.SimpleQueue(), threading.Event()

    class SlowLoop(aortc.Loop):
        def _command(self, command, key=None, value=None):
            assert command != "close" or arrives.wait(30)
            sent.append(command)

    commander = Commander(SlowLoop("ao"), outcomes)
    commander.send("close", aortc.Loop.close_loop)
    commander.send("zero", aortc.Loop.zero)
    commander.open_loop()
    wait_until(lambda: sent == ["open"])
    arrives.set()
    wait_until(lambda: commander.activity() is None)
    assert sent == ["open", "close", "open"]
    assert "dropped" in outcomes.get().refusal


@pytest.mark.parametrize("bad", [["--blocks", "2,x"], ["--directory", "nowhere"]])
def test_bad_arguments_are_named(bad, capsys):
    assert parse(["--blocks", "10, 2,2"]).blocks == [0, 2, 10]
    with pytest.raises(SystemExit, match="2"):
        parse(bad)
    assert bad[0] in capsys.readouterr().err.splitlines()[-1]
