"""What the console and the night's report show of a tuner."""

import numpy as np
import pytest
from conftest import Bench

import aortc
from aortc.console.summary import describe_tuning
from aortc.console.watch import condition_of


def test_the_console_tells_of_a_tuner_and_of_a_fall_back():
    with Bench() as bench:
        bench.step(np.ones((4, 5)))
        bench.loop.close_loop()
        status = bench.loop.status()
    assert describe_tuning(status) == ""
    status |= {"tuned": True, "tuner_updates": 4, "tuner_predicted_modes": 2}
    assert describe_tuning(status) == "tuner: 2 of 3 modes predicted"
    status |= {"tuner_sensor_gain": 0.5, "tuner_improvement": 4.25}
    assert "gain 0.50" in describe_tuning(status) and "4.25 times" in describe_tuning(status)
    assert condition_of(status).tone == "plain"
    assert condition_of(status | {"fallen_back": True}).tone == "notice"


def test_the_report_has_the_findings_in_place_of_a_tuners_changes():
    control = "gain = [0.3, 0.3, 0.0]; delay = 2; predictor_guard = true; runaway_guard = false;"
    random = np.random.default_rng(1)
    with Bench(control, record='stages = ["reconstruct"];') as bench:
        bench.loop.close_loop()
        for update, dither in enumerate((0, 0, 0.01, 0.01)):
            np.save("taps.npy", np.full((3, 2), 0.2 + 0.01 * update, np.float32))
            bench.loop.update(
                {
                    "control.predictor": "taps.npy",
                    "control.predictor_mix": [1, 0, 1],
                    "control.sensor_gain": [0.4, 0.6, 9],
                    "control.dither": dither,
                }
            )
            for _ in range(20):
                bench.step(random.normal(0, 0.01, (4, 5)))
    night = aortc.Night("telemetry")
    summary = night.summary()
    assert [change["key"] for change in summary["changes"]] == ["control.predictor"]
    last = summary["tuning"][-1]
    assert (last["sensor_gain"], last["predicted_share"]) == pytest.approx((0.5, 0.5))
    assert "What the tuner found" in [axes.get_title() for axes in night.plot().axes]
