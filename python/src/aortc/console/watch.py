"""Threads that keep the newest of what the console shows, so that its window never waits.

Each watcher replaces its public attributes whole, and the window reads them whenever it draws.
"""

from __future__ import annotations

import contextlib
import os
import queue
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from aortc._library import Error, InputError
from aortc.console import instrument
from aortc.console.history import History, recent_latency
from aortc.console.instrument import Floats, Instrument
from aortc.loop import Loop
from aortc.quality import ImageQuality
from aortc.stream import Stream

Tone = Literal["good", "plain", "notice", "alarm", "idle"]

_SILENT_SECONDS = 2
_READING_SECONDS = 6
_WANTED_REASONS = ("not closed since the start", "opened by command")


@dataclass(frozen=True)
class Event:
    """A line for the log."""

    time: float
    loop: str
    text: str
    tone: Tone


Events = queue.SimpleQueue[Event]


class Poller:
    """Calls a function on a thread of its own, again and again until it is stopped."""

    def __init__(self, poll: Callable[[], None], seconds: float) -> None:
        self._stopped = threading.Event()
        threading.Thread(target=self._run, args=(poll, seconds), daemon=True).start()

    def _run(self, poll: Callable[[], None], seconds: float) -> None:
        while not self._stopped.is_set():
            began = time.monotonic()
            poll()
            self._stopped.wait(max(began + seconds - time.monotonic(), seconds / 10))

    def stop(self) -> None:
        """Returns at once. A call that is under way runs to its end."""
        self._stopped.set()


@dataclass(frozen=True)
class Condition:
    """A loop's state as an operator is told it."""

    word: str
    reason: str
    tone: Tone


def is_controlled(status: dict[str, Any]) -> bool:
    return any(stage["name"] == "control" for stage in status["stages"])


def condition_of(status: dict[str, Any]) -> Condition:
    state, why_open = status["state"], status["open_reason"] or ""
    if state == "stopped":
        while_closed = why_open == "the daemon stopped"
        reason = "the daemon stopped while the loop was closed" if while_closed else why_open
        if not reason or reason in _WANTED_REASONS:
            return Condition("STOPPED", "the daemon is not running", "idle")
        return Condition("STOPPED", reason, "alarm")
    trouble = {
        "waiting": "waiting for frames",
        "degraded": "a device was lost, and the CPU has its rows",
        "fault": status["last_error"] or "frames cannot be processed",
    }.get(state)
    tone: Tone = "alarm" if state == "fault" else "notice" if trouble else "good"
    if not is_controlled(status):
        return Condition(state.upper(), trouble or "", tone)
    if status["loop"] == "closed":
        if status["trouble"]:
            return Condition("CLOSED", f"IN TROUBLE  ·  {status['trouble']}", "alarm")
        if trouble:
            return Condition("CLOSED", trouble, tone)
        if status["fallen_back"]:
            return Condition("CLOSED", "the integrator has replaced the predictor", "notice")
        if status["locked"]:
            return Condition("CLOSED", "locked", "good")
        return Condition("CLOSED", "not locked", "plain")
    tone = "notice" if why_open in _WANTED_REASONS and state != "fault" else "alarm"
    return Condition("OPEN", f"{why_open}  ·  {trouble}" if trouble else why_open, tone)


@dataclass(frozen=True)
class Reading:
    """What the recent frames of all modes tell."""

    closed: bool
    rms: Floats | None
    """Of each mode's residual, or of its disturbance while the loop is open."""
    quality: ImageQuality
    made_at: float


class LoopWatcher:
    """One loop's status, history and settings."""

    def __init__(self, name: str, directory: Path, events: Events) -> None:
        self.name = name
        self.status: dict[str, Any] | None = None
        self.latency_us = (np.nan, np.nan)
        """The median and the 99th percentile of the last second or so."""
        self.history = History()
        self.instrument: Instrument | None = None
        self.reading: Reading | None = None
        """Kept by the page that shows this loop, if there is one."""
        self.settings_problem = ""
        self.is_loop = True
        """False for another program's stream whose name ends like a status's."""
        self._loop = Loop(name, directory=directory, timeout=5)
        self._directory, self._events = directory, events
        self._updated_at = 0.0
        self._read_problem = ""
        self._logged: Condition | None = None
        self._second_began: dict[str, Any] | None = None
        self._settings_of: tuple[Any, ...] = ()
        self._pollers = (Poller(self._read_status, 0.1), Poller(self._read_settings, 0.25))

    def stop(self) -> None:
        for poller in self._pollers:
            poller.stop()

    def is_live(self) -> bool:
        """Whether `status` is up to date."""
        fresh = time.monotonic() - self._updated_at < _SILENT_SECONDS
        return fresh and self.status is not None and self.status["state"] != "stopped"

    def is_closed(self) -> bool:
        return self.is_live() and self.status is not None and self.status["loop"] == "closed"

    def recent_reading(self) -> Reading | None:
        reading = self.reading
        fresh = reading and time.monotonic() - reading.made_at < _READING_SECONDS
        return reading if reading and fresh and reading.closed == self.is_closed() else None

    def residual_rms(self, status: dict[str, Any]) -> float | None:
        """Over all modes, in the units of the disturbance."""
        if self.instrument is None or status["residual_rms"] is None:
            return None
        control, reading = self.instrument.control, self.recent_reading()
        if scale := control.status_scale() if control else 1:
            return float(scale * status["residual_rms"])
        return None if not reading or reading.rms is None else float(np.mean(reading.rms**2) ** 0.5)

    def condition(self) -> Condition:
        status = self.status
        if status is None or (status["state"] == "stopped" and not self._read_problem):
            return (
                condition_of(status) if status else Condition("UNKNOWN", self._read_problem, "idle")
            )
        if self._read_problem:
            return Condition("UNKNOWN", self._read_problem, "alarm")
        if self.is_live():
            return condition_of(status)
        reason = f"the daemon has stopped updating its status; the loop was {status['loop']}"
        return Condition("NOT ANSWERING", reason, "alarm")

    def _read_status(self) -> None:
        try:
            self._take(self._loop.status())
            self._read_problem, self.is_loop = "", True
        except Error as error:
            self._read_problem = str(error)
            self.is_loop = self.status is not None or not isinstance(error, InputError)
        condition = self.condition()
        if self.is_loop and condition != self._logged:
            self._logged = condition
            self._log(
                ": ".join(filter(None, (condition.word.lower(), condition.reason))), condition.tone
            )

    def _take(self, status: dict[str, Any]) -> None:
        before, now = self.status, time.monotonic()
        if before is None:
            self._updated_at = now - max(time.time() - (status["updated"] or 0), 0)
        elif status["updated"] != before["updated"]:
            self._updated_at = now
            self._add_to_history(before, status, now)
            error = status["last_error"]
            if error and error != before["last_error"] and not error.startswith("the loop opened"):
                self._log(error, "notice")
        self.status = status

    def _add_to_history(self, before: dict[str, Any], status: dict[str, Any], now: float) -> None:
        began = self._second_began or before
        if abs(status["updated"] - (began["updated"] or 0)) >= 1 or self._second_began is None:
            self.latency_us, self._second_began = recent_latency(began, status), status
        computed = status["frames"] > before["frames"]
        if not computed and status["rejected"] <= before["rejected"]:
            return
        residual = self.residual_rms(status) if computed else None
        closed = status["loop"] == "closed"
        values = [residual if closed else None, None if closed else residual, status["flux"]]
        known = [np.nan if value is None else value for value in values]
        self.history.add(now, [*known, *recent_latency(before, status)])

    def _read_settings(self) -> None:
        status = self.status
        if status is None:
            return
        version = (status["started"], status["generation"], status["modes"])
        if version == self._settings_of:
            self._follow_setpoint()
            return
        try:
            if status["state"] != "stopped":
                settings = self._loop.settings_dict()
                self.instrument = instrument.from_settings(
                    settings, status["modes"], self._array, self._loop.resolved()
                )
                self._settings_of, self.settings_problem = version, ""
        except Error as error:
            self.settings_problem = str(error)
        if self.instrument is None and status["stages"]:
            self.instrument = instrument.from_status(status)

    def _follow_setpoint(self) -> None:
        """A setpoint in a stream changes without a new generation."""
        known = self.instrument
        if not (known and known.control and known.control.setpoint_stream):
            return
        with (
            contextlib.suppress(Error),
            Stream(known.control.setpoint_stream, directory=self._directory) as stream,
        ):
            values = stream.read().ravel().astype(np.float32)
            if (
                values.size == known.control.setpoint.size
                and (values != known.control.setpoint).any()
            ):
                self.instrument = replace(known, control=replace(known.control, setpoint=values))

    def _array(self, key: str) -> Floats | None:
        try:
            return self._loop.get_array(key)
        except InputError:
            return None

    def _log(self, text: str, tone: Tone) -> None:
        self._events.put(Event(time.time(), self.name, text, tone))


class DirectoryWatcher:
    """The loops of a stream directory. A loop that was seen running is never dropped."""

    def __init__(self, directory: Path, events: Events) -> None:
        self.loops: dict[str, LoopWatcher] = {}
        self._directory, self._events = directory, events
        self._allowed_cpus = os.sched_getaffinity(0)
        self._poller = Poller(self._scan, 0.5)

    def stop(self) -> None:
        self._poller.stop()
        for loop in self.loops.values():
            loop.stop()

    def _scan(self) -> None:
        suffix, names = "_status.im.shm", set()
        with contextlib.suppress(OSError):
            names = {
                n.removesuffix(suffix) for n in os.listdir(self._directory) if n.endswith(suffix)
            }
        for name, loop in self.loops.items():
            if loop.status and loop.status["state"] != "stopped":
                names.add(name)
            elif name not in names:
                loop.stop()
        self.loops = {
            name: self.loops.get(name) or LoopWatcher(name, self._directory, self._events)
            for name in sorted(names)
        }
        self._keep_off_loop_cpus()

    def _keep_off_loop_cpus(self) -> None:
        taken = [loop.instrument.cpus for loop in self.loops.values() if loop.instrument]
        free = self._allowed_cpus.difference(*taken) or self._allowed_cpus
        if free != os.sched_getaffinity(0):
            for thread in os.listdir("/proc/self/task"):
                with contextlib.suppress(OSError):
                    os.sched_setaffinity(int(thread), free)


@dataclass(frozen=True)
class Picture:
    """The newest frame that a stream gave."""

    values: NDArray[Any] | None = None
    count: int = 0
    changed_at: float | None = None
    """On the monotonic clock. None until a frame has been seen to arrive."""
    interval: float = 0
    problem: str = ""

    def staleness(self) -> str:
        """Why the picture is out of date, or nothing if it is current."""
        if self.problem or self.changed_at is None:
            return self.problem or "no new frame"
        age = time.monotonic() - self.changed_at
        # A slow camera is given three of its own intervals.
        if age < min(max(1, 3 * self.interval), 10):
            return ""
        return f"no frame for {age:.0f} s" if age < 120 else f"no frame for {age / 60:.0f} min"


class StreamWatcher:
    """Copies a stream's present frame now and then. It never waits, so it takes no semaphore."""

    def __init__(self, name: str, directory: Path, seconds: float) -> None:
        self.picture = Picture()
        self._name, self._directory = name, directory
        self._stream: Stream | None = None
        self._poller = Poller(self._read, seconds)

    def stop(self) -> None:
        self._poller.stop()

    def _read(self) -> None:
        before = self.picture
        try:
            # An open stream goes on giving its last frame after its file is removed.
            if not os.path.exists(self._directory / f"{self._name}.im.shm"):
                raise Error(f"there is no stream {self._name}")
            self._stream = self._stream or Stream(self._name, directory=self._directory)
            values, count, now = self._stream.read(), self._stream.last.count, time.monotonic()
        except Error as error:
            self._stream = None
            self.picture = replace(before, problem=str(error))
            return
        if values.dtype.kind == "c":
            values = np.abs(values)
        if before.values is None or (before.problem and not count):
            self.picture = Picture(values, count)
        elif count != before.count or values.shape != before.values.shape:
            self.picture = Picture(values, count, now, now - (before.changed_at or now))
        elif before.problem:
            self.picture = replace(before, values=values, problem="")
