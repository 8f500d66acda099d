"""Collects every frame of the modes, for spectra, without a semaphore.

That takes a few looks at the stream in each frame, which a thread cannot keep up while the window
holds Python's lock. So the sampler is a process: it reads a request as a line of JSON, pickles
two series and their frame rate in reply, and ends when its input does.
"""

import contextlib
import json
import pickle
import select
import signal
import sys
import time
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aortc._library import Error
from aortc.stream import Stream

Series = tuple[NDArray[np.int64], NDArray[np.float32]]
"""Rising frame numbers, and one mode's value in each."""

_RING_VALUES, _MOST_FRAMES, _FEWEST_FRAMES = 1 << 23, 8192, 1024
_FRAMES_FOR_RATE = 128
_LOOKS_PER_FRAME, _SHORTEST_SLEEP, _LONGEST_SLEEP = 3, 20e-6, 0.02


class Ring:
    """The last frames of all modes, so that the spectrum of another mode is there at once."""

    def __init__(self) -> None:
        self._values = np.empty((0, 0), np.float32)
        self._numbers = np.empty(0, np.int64)
        self._seconds = np.empty(0)
        self._first = self._end = 0
        self._ends_at_requests = (0, 0)

    def add(self, number: int, seconds: float, frame: NDArray[Any]) -> None:
        if frame.size != self._values.shape[1]:
            rows = min(max(_RING_VALUES // frame.size, _FEWEST_FRAMES), _MOST_FRAMES)
            self._values = np.empty((rows, frame.size), np.float32)
            self._numbers = np.zeros(rows, np.int64)
            self._seconds = np.zeros(rows)
            self.clear()
        rows = len(self._numbers)
        if number <= self._numbers[(self._end - 1) % rows]:
            self.clear()
        self._values[self._end % rows] = frame.ravel()
        self._numbers[self._end % rows] = number
        self._seconds[self._end % rows] = seconds
        self._end += 1
        self._first = max(self._first, self._end - rows)

    def clear(self) -> None:
        self._first = self._end

    def drop_newest(self) -> None:
        """Forget what came since the last request but one."""
        self._end = max(self._first, self._ends_at_requests[0])

    def series(self, mode: int) -> Series:
        self._ends_at_requests = (self._ends_at_requests[1], self._end)
        if self._first == self._end or mode >= self._values.shape[1]:
            return np.empty(0, np.int64), np.empty(0, np.float32)
        rows = np.arange(self._first, self._end) % len(self._numbers)
        return self._numbers[rows], self._values[rows, mode]

    def rate(self) -> float | None:
        """The rate of the frames held, as a median, so that a camera's pause shifts no peak."""
        if self._end - self._first <= _FRAMES_FOR_RATE:
            return None
        rows = np.arange(self._first, self._end, _FRAMES_FOR_RATE) % len(self._numbers)
        return float(np.median(np.diff(self._numbers[rows]) / np.diff(self._seconds[rows])))


class Source:
    def __init__(self, name: str, directory: str) -> None:
        self._name, self._directory = name, directory
        self._stream: Stream | None = None
        self._count: int | None = None

    def open(self) -> None:
        with contextlib.suppress(Error):
            self._stream = self._stream or Stream(self._name, directory=self._directory)

    def copy_news(self, ring: Ring) -> None:
        if self._stream is None:
            return
        try:
            frame = self._stream.read()
        except Error:
            self._stream = None
            return
        count = self._stream.last.count
        if self._count is not None and count != self._count:
            ring.add(count, time.monotonic(), frame)
        self._count = count


def serve(directory: str, modes_name: str, open_loop_name: str) -> None:
    """The disturbance is the pseudo-open loop, or else the modes of when the loop was last open."""
    modes = Source(modes_name, directory)
    open_loop = Source(open_loop_name, directory) if open_loop_name else None
    residual, disturbance = Ring(), Ring()
    closed, sleep = False, _LONGEST_SLEEP
    while True:
        modes.copy_news(residual if closed else disturbance)
        if closed and open_loop:
            open_loop.copy_news(disturbance)
        if not select.select([sys.stdin], [], [], sleep)[0]:
            continue
        if not (line := sys.stdin.readline()):
            return
        request = json.loads(line)
        if request["closed"] != closed:
            closed = request["closed"]
            residual.clear()
            if closed and not open_loop:
                disturbance.drop_newest()  # the loop closed a little before we were told
            else:
                disturbance.clear()
        period = 1 / max(request["rate"], 1)
        sleep = min(max(period / _LOOKS_PER_FRAME, _SHORTEST_SLEEP), _LONGEST_SLEEP)
        for source in filter(None, (modes, open_loop)):
            source.open()
        series = [ring.series(request["mode"]) for ring in (residual, disturbance)]
        sys.stdout.buffer.write(pickle.dumps((series, residual.rate() or disturbance.rate())))
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    serve(*sys.argv[1:])
