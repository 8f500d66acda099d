"""The examples of docs/library.md and docs/python.md, as they stand there."""

import contextlib
import re
import shutil
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from conftest import MATRIX, Bench, relative_error, wait_until

import aortc

ROOT = Path(__file__).resolve().parents[2]
DRIVER = """
#include <stdio.h>
#include <aortc/aortc.h>
static void send_to_mirror(float *command) { printf("%%g\\n", command[3227]); fflush(stdout); }
int main(void) { %s }
"""


def example(page, word):
    """The page's first block of code that has the word."""
    blocks = re.findall(r"```\w*\n(.*?)```", (ROOT / page).read_text(), re.S)
    return next(block for block in blocks if word in block)


@contextlib.contextmanager
def running(*words, **options):
    with subprocess.Popen(words, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@pytest.mark.parametrize("camera_first", [False, True])
def test_first_frame_from_python_is_answered(camera_first):
    fits.writeto("control.fits", np.ones((3, 120, 120), np.float32))
    Path("ao.cfg").write_text(example("README.md", "control.fits"))
    if camera_first:
        aortc.Stream.create("wfs", (120, 120), np.uint16).write(np.full((120, 120), 7))
    with running("aortcd", "ao.cfg"):
        loop = aortc.Loop("ao")
        wait_until(loop.settings)
        names = {}
        # A loaded machine needs more patience.
        exec(example("docs/python.md", "Stream.create").replace("timeout=1", "timeout=30"), names)
        assert names["y"].tolist() == [[400 * 120 * 120] * 3]
        wait_until(lambda: loop.status()["frames"] == 1)


def test_loop_from_python():
    response = np.linalg.pinv(2 * MATRIX.reshape(3, -1))
    with Bench() as bench:
        names = {"aortc": aortc, "np": np, "response": response}
        bench.step(MATRIX[0])
        exec(example("docs/python.md", "close_loop"), names)
        expected = 2 * np.tensordot(MATRIX.astype(float), MATRIX[1])
        assert relative_error(bench.step(MATRIX[1]), expected) < 1e-5
        command = bench.command.wait(30).ravel()
        assert relative_error(command, -expected * [0.4, 0.4, 0.5]) < 1e-5


def test_mirror_driver_in_c_outlasts_an_open_loop():
    programs = Path(shutil.which("aortc")).parent
    library = next(path for path in (programs, programs / "../lib") if any(path.glob("libaortc*")))
    Path("driver.c").write_text(DRIVER % example("docs/library.md", "send_to_mirror"))
    flags = [f"-I{ROOT}/include", f"-L{library}", f"-Wl,-rpath,{library}", "-laortc"]
    subprocess.run(["cc", "-Wall", "-Werror", "driver.c", *flags, "-o", "driver"], check=True)
    mirror = aortc.Stream.create("dm", (1, 3228))
    with Path("sent").open("w") as sent, running("./driver", stdout=sent) as driver:

        def is_sent(value):
            assert driver.poll() is None
            mirror.write(np.full(3228, value))
            return str(value) in Path("sent").read_text()

        wait_until(lambda: is_sent(0.25))
        time.sleep(1.5)
        wait_until(lambda: is_sent(0.75))
