"""Runs a build's programs in the working directory, which is also the stream directory."""

import contextlib
import json
import struct
import subprocess
import time
from pathlib import Path

TIMEOUT_S = 60
FITS_BLOCK = 2880
LOG = Path("background.log")

# Every stage, so that each place of the status stream holds a value.
SETTINGS = """
input       = { stream = "camera"; };
calibrate   = { output = "image"; };
centroid    = { grid = 2; size = 2; output = "slopes"; };
reconstruct = { matrix = "matrix.fits"; devices = ["cpu"]; output = "modes"; };
control     = { output = "command"; };
project     = { modes = "shapes.fits"; min = -9; max = 9; devices = ["cpu"]; output = "map"; };
statistics  = { };
record      = { directory = "telemetry"; };
"""


def save_fits(path, sizes, values):
    keywords = {"SIMPLE": "T", "BITPIX": -64, "NAXIS": len(sizes)}
    keywords |= {f"NAXIS{axis}": size for axis, size in enumerate(sizes, 1)}
    header = "".join(f"{key:8}= {value:>20}".ljust(80) for key, value in keywords.items()) + "END"
    data = struct.pack(f">{len(values)}d", *values)
    padding = bytes(-len(data) % FITS_BLOCK)
    Path(path).write_bytes(header.ljust(FITS_BLOCK).encode() + data + padding)


def wait_for(attempt):
    """Returns the first result of `attempt` that is true."""
    deadline = time.monotonic() + TIMEOUT_S
    while not (result := attempt()):
        assert time.monotonic() < deadline, f"gave up waiting:\n{LOG.read_text()}"
        time.sleep(0.02)
    return result


class Build:
    def __init__(self, folder, source):
        self.folder, self.source = Path(folder), Path(source)

    def attempt(self, line, env=None):
        program, *words = line.split()
        command = [self.folder / program, *words]
        return subprocess.run(command, capture_output=True, text=True, env=env, timeout=TIMEOUT_S)

    def run(self, line, env=None):
        done = self.attempt(line, env)
        assert done.returncode == 0, f"{line}: {done.stderr}"
        return done.stdout

    def status(self, name="ao"):
        return json.loads(self.run(f"aortc status {name} --json"))

    def read_stream(self, name):
        """The elements of a float64 stream, followed by the zeros that pad a FITS file."""
        self.run(f"aortc stream save {name} saved.fits")
        content = Path("saved.fits").read_bytes()
        end = next(at for at in range(0, len(content), 80) if content[at : at + 4] == b"END ")
        data = content[(end // FITS_BLOCK + 1) * FITS_BLOCK :]
        return struct.unpack(f">{len(data) // 8}d", data)

    @contextlib.contextmanager
    def background(self, line):
        program, *words = line.split()
        with (
            LOG.open("a") as log,
            subprocess.Popen([self.folder / program, *words], stdout=log, stderr=log) as child,
        ):
            try:
                yield child
            finally:
                child.terminate()

    @contextlib.contextmanager
    def idle_loop(self):
        """The loop "ao", before its first frame."""
        save_fits("frames.fits", (4, 4, 7), [1 + i * i % 11 for i in range(112)])
        save_fits("matrix.fits", (8, 3), [i % 5 - 2 for i in range(24)])
        save_fits("shapes.fits", (5, 3), [i % 4 for i in range(15)])
        Path("ao.cfg").write_text(SETTINGS)
        self.run("aortc stream create camera 4x4")
        with self.background("aortcd ao.cfg") as daemon:
            wait_for(lambda: self.attempt("aortc get ao name").returncode == 0)
            yield daemon

    @contextlib.contextmanager
    def closed_loop(self):
        """The loop "ao", closed and with frames coming."""
        with self.idle_loop() as daemon:
            self.run("aortc set ao input.timeout 600")
            self.run("aortc set ao control.gain 0.01")
            play = "aortc stream play frames.fits camera --rate 500 --loop --type float32"
            with self.background(play):
                wait_for(lambda: self.status()["frames"] > 0)
                self.run("aortc close ao")
                wait_for(lambda: (s := self.status())["recorded"] > 20 and s["loop"] == "closed")
                yield daemon
