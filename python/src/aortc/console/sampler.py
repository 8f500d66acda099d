"""Collects every frame of the modes, for spectra, without a semaphore.

That takes a few looks at the stream in each frame, which a thread cannot keep up while the window
holds Python's lock. So the sampler is a process: it reads a request as a line of JSON, pickles
two series, their frame rate and the commands in reply, and ends when its input does.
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
from aortc._rates import frame_rate, same_rate, steady_stretches
from aortc.stream import Stream

Series = tuple[NDArray[np.int64], NDArray[np.float32]]
"""Rising frame numbers, and one mode's value in each, or a row of all modes."""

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
        self._ends_at_requests = (self._end, self._end)

    def series(self, mode: int | None) -> Series:
        """None stands for all modes."""
        self._ends_at_requests = (self._ends_at_requests[1], self._end)
        if self._first == self._end or (mode or 0) >= self._values.shape[1]:
            return np.empty(0, np.int64), np.empty(0, np.float32)
        rows = np.arange(self._first, self._end) % len(self._numbers)
        return self._numbers[rows], self._values[rows] if mode is None else self._values[rows, mode]

    def rate(self) -> float | None:
        """The rate of the frames held. Those from before a change of rate are forgotten."""
        if self._end - self._first <= _FRAMES_FOR_RATE:
            return None
        rows = np.arange(self._first, self._end) % len(self._numbers)
        numbers, nanoseconds = self._numbers[rows], (1e9 * self._seconds[rows]).astype(np.int64)
        first = max((each.start for each in steady_stretches(numbers, nanoseconds)), default=0)
        self._first += first
        return frame_rate(numbers[first::_FRAMES_FOR_RATE], nanoseconds[first::_FRAMES_FOR_RATE])


class Source:
    def __init__(self, name: str, directory: str, by_camera: bool) -> None:
        """Frames have the stream's own numbers, or the camera's if they are to match others."""
        self._name, self._directory, self._by_camera = name, directory, by_camera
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
            ring.add(
                self._stream.last.origin_count if self._by_camera else count,
                time.monotonic(),
                frame,
            )
        self._count = count


def serve(directory: str, modes_name: str, open_loop_name: str, commands_name: str = "") -> None:
    """The disturbance is the pseudo-open loop, or else the modes of when the loop was last open."""
    modes = Source(modes_name, directory, bool(commands_name))
    open_loop, commands = (
        Source(name, directory, bool(commands_name)) if name else None
        for name in (open_loop_name, commands_name)
    )
    residual, disturbance, commanded = Ring(), Ring(), Ring()
    closed, held, sleep = False, None, _LONGEST_SLEEP
    while True:
        modes.copy_news(residual if closed else disturbance)
        if closed and open_loop:
            open_loop.copy_news(disturbance)
        if closed and commands:
            commands.copy_news(commanded)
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
        elif request.get("held") != held:
            # A held frame is wild or stale, and only the status tells that there was one.
            for ring in (residual, disturbance) if open_loop else (residual,):
                ring.drop_newest()
        held = request.get("held")
        period = 1 / max(request["rate"], 1)
        sleep = min(max(period / _LOOKS_PER_FRAME, _SHORTEST_SLEEP), _LONGEST_SLEEP)
        for source in filter(None, (modes, open_loop, commands)):
            source.open()
        rates = [ring.rate() for ring in (residual, disturbance)]
        if rates[0] and rates[1] and not open_loop and not same_rate(rates[0], rates[1]):
            disturbance.clear()
        series = [ring.series(request["mode"]) for ring in (residual, disturbance)]
        rate = rates[0] or rates[1]
        pickle.dump((series, rate, commanded.series(request["mode"])), sys.stdout.buffer, 5)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    serve(*sys.argv[1:])
