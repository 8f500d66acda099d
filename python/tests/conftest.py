"""The tests run the `aortc` and `aortcd` on the PATH, in a private stream directory."""

import contextlib
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits

import aortc

MATRIX = np.random.default_rng(1).standard_normal((3, 4, 5)).astype(np.float32)


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while True:
        with contextlib.suppress(aortc.Error):
            if condition():
                return
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture(autouse=True)
def folder(monkeypatch):
    with tempfile.TemporaryDirectory() as name:
        monkeypatch.setenv("MILK_SHM_DIR", name)
        monkeypatch.chdir(name)
        yield Path(name)


class Bench:
    """A daemon with MATRIX, between the streams "camera", "modes" and "command"."""

    def __init__(
        self,
        control="gain = 0.5; leak = 0;",
        record=None,
        dtype=np.float32,
        more="",
        name="ao",
        matrix="matrix.fits",
    ):
        self.camera = aortc.Stream.create("camera", MATRIX.shape[1:], dtype)
        self.modes = aortc.Stream.create("modes", (1, 3))
        self.command = aortc.Stream.create("command", (1, 3))
        self.loop, self.records = aortc.Loop(name), bool(record)
        fits.writeto("matrix.fits", MATRIX)
        Path("ao.cfg").write_text(
            'input = { stream = "camera"; timeout = 600; };\n'
            f'reconstruct = {{ matrix = "{matrix}"; devices = ["cpu"]; output = "modes"; }};\n'
            f'control = {{ {control} output = "command"; }};\n'
            + (f'record = {{ directory = "telemetry"; {record} }};\n' if record else "")
            + more
        )
        self.process = subprocess.Popen(["aortcd", "ao.cfg"])

    def __enter__(self):
        try:
            wait_until(self.loop.settings)
        except BaseException:
            self.process.kill()
            raise
        return self

    def _has_written_all(self):
        status = self.loop.status()
        due = status["frames"] // self.loop.get("record.every")
        return not status["recording"] or status["recorded"] + status["dropped"] >= due

    def __exit__(self, *_):
        try:
            # A daemon that is stopped gives a busy disk only a moment.
            if self.records:
                wait_until(self._has_written_all)
        finally:
            self.process.terminate()
        assert self.process.wait(30) == 0

    def step(self, frame):
        self.camera.write(frame)
        return self.modes.wait(30).ravel()


def relative_error(values, reference):
    return np.linalg.norm(values - reference) / np.linalg.norm(reference)
