"""Recordings as arrays, with a row for each frame."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aortc._frames_file import FORMAT, FramesFile
from aortc._generations import Settings
from aortc._library import InputError, StrPath
from aortc._recording import NEVER, DamageWarning, Moment, Part, Recording

__all__ = ["FORMAT", "DamageWarning", "Settings", "Telemetry"]

Columns = dict[str, NDArray[Any]]


def _allocate(name: str, parts: list[Part]) -> NDArray[Any]:
    """A column for all parts. Where a part lacks the column, it holds NaN, or 0 for integers."""
    files = [part.file for part in parts if name in part.file.types]
    shape, dtype = files[0].shapes[name], np.result_type(*{file.types[name] for file in files})
    if any(file.shapes[name] != shape for file in files):
        raise InputError(f"{name} changes its shape within the recording; load a shorter range")
    rows = sum(part.end - part.first for part in parts)
    return np.full((rows, *shape), np.nan if dtype.kind == "f" else 0, dtype)


def _read(parts: list[Part], vectors: Collection[str] | None) -> Columns:
    names = dict.fromkeys(
        name
        for part in parts
        for name in part.file.types
        if vectors is None or name in vectors or part.file.is_field(name)
    )
    columns, row = {name: _allocate(name, parts) for name in names}, 0
    for part in parts:
        rest = {name: values[row:] for name, values in columns.items() if name in part.file.types}
        part.file.read(part.first, part.end, rest)
        row += part.end - part.first
    return columns


class Telemetry(Mapping[str, NDArray[Any]]):
    """Columns by their lower-case names. Row i of each belongs to frame self["frame"][i]."""

    def __init__(self, columns: Mapping[str, NDArray[Any]]) -> None:
        self._columns = dict(columns)
        self._files: Sequence[FramesFile] = ()

    @classmethod
    def _of(cls, columns: Columns, files: Sequence[FramesFile]) -> Telemetry:
        telemetry = cls(columns)
        telemetry._files = files
        return telemetry

    @classmethod
    def load(
        cls,
        path: StrPath,
        vectors: Collection[str] | None = None,
        *,
        start: Moment | None = None,
        end: Moment | None = None,
    ) -> Telemetry:
        """Read a recording's folder, a folder that holds one recording, or one file of frames.

        `vectors`, such as ["reconstruct"], limits what is read beside the integer columns.
        `start` and `end` keep the frames seen from `start` up to `end`. Each is seconds
        into the recording, a Unix time, a datetime or its ISO text, in UTC unless it names a zone.
        """
        recording = Recording(Path(path))
        parts = recording.parts(recording.nanoseconds(start, 0), recording.nanoseconds(end, NEVER))
        if not parts:
            raise InputError(f"{path} has no frames in that range; {recording.describe_span()}")
        for name in vectors or ():
            if not any(name in part.file.types for part in parts):
                raise InputError(f"{path} has no {name}; see record.stages")
        return cls._of(_read(parts, vectors), [part.file for part in parts])

    @classmethod
    def pieces(
        cls,
        path: StrPath,
        vectors: Collection[str] | None = None,
        *,
        seconds: float = 60,
        start: Moment | None = None,
        end: Moment | None = None,
    ) -> Iterator[Telemetry]:
        """What load() would give, so many seconds at a time. Pieces with no frames are left out.

        A piece lacks a vector that was not recorded in its time.
        """
        if not (math.isfinite(seconds) and seconds >= 1e-9):
            raise InputError(f"a piece cannot last {seconds} seconds")
        recording, step = Recording(Path(path)), round(seconds * 1e9)
        edge, last = recording.nanoseconds(start, 0), recording.nanoseconds(end, NEVER)
        unseen, found = set(vectors or ()), False
        while (seen := recording.next_seen(edge)) < last:
            begin = seen - (seen - edge) % step if edge else seen
            edge = min(begin + step, last)
            parts = recording.parts(begin, edge)
            unseen -= {name for part in parts for name in part.file.types}
            found = True
            yield cls._of(_read(parts, vectors), [part.file for part in parts])
        if not found:
            raise InputError(f"{path} has no frames in that range; {recording.describe_span()}")
        if unseen:
            raise InputError(f"{path} has no {', '.join(sorted(unseen))}; see record.stages")

    def _generations(self, wanted: Collection[int]) -> Iterator[tuple[int, Settings]]:
        left = set(wanted)
        firsts = [file.first_generation for file in self._files]
        for file, first, following in zip(self._files, firsts, [*firsts[1:], NEVER], strict=False):
            if not any(first <= number <= following for number in left):
                continue
            for number, settings in file.generations.each():
                if number in left:
                    left.remove(number)
                    yield number, settings
                if not left:
                    return
        if left:
            raise InputError(f"the settings of generation {min(left)} are not in the recording")

    def settings(self, row: int = 0) -> Mapping[str, Any]:
        """What was in force for that row, by keys such as "control.gain". Arrays are numpy's.

        The result is empty for telemetry that was not loaded from a recording.
        """
        if not self._files:
            return {}
        return next(self._generations([int(self["generation"][row])]))[1]

    def setting(self, key: str, default: float | None = None) -> NDArray[Any]:
        """The value of one key for each row, or `default` where it was unset.

        If the value never changed, the rows share their memory. A stream that the loop reads on
        every frame is followed only if its column was recorded and loaded.
        """
        rows = len(self["frame"])
        values, places, column = self._distinct_values(key, default)
        if all(value is None for value in values):
            raise InputError(f"{key} was not set in these frames")
        try:
            table = np.stack(np.broadcast_arrays(*(np.nan if v is None else v for v in values)))
        except ValueError:
            raise InputError(f"{key} changes its shape; see settings() for one row") from None
        result = (
            table[places] if len(table) > 1 else np.broadcast_to(table, (rows, *table[0].shape))
        )
        sampled = self.get(column)
        if sampled is None:
            return result
        sampled = sampled.reshape(result.shape if sampled.size == result.size else (rows, -1))
        if result.ndim == 1:
            result = result.reshape(rows, *[1] * (sampled.ndim - 1))
        return np.where(np.isnan(sampled), result, sampled)

    def changes(self, key: str) -> NDArray[np.intp]:
        """The rows in which a key has another value than in the row before."""
        values, places, column = self._distinct_values(key, None, only_if_several=True)
        rows = np.flatnonzero(np.diff(places)) + 1
        rows = rows[[not np.array_equal(values[places[r - 1]], values[places[r]]) for r in rows]]
        sampled = self.get(column)
        if sampled is None:
            return rows
        bits = np.ascontiguousarray(sampled).view(np.uint32).reshape(len(sampled), -1)
        return np.union1d(rows, np.flatnonzero((bits[1:] != bits[:-1]).any(axis=1)) + 1)

    @property
    def gains(self) -> NDArray[Any]:
        """The gains in force, with loop_gain, as (rows, modes), or (rows, 1) if all are equal."""
        if "gain" in self:
            return np.asarray(self["gain"].reshape(len(self["frame"]), -1))
        if self.setting("control.auto_gain", False).any():
            raise InputError('automatic gains need the stage "gain", recorded or replayed')
        gain = self.setting("control.gain").reshape(len(self["frame"]), -1)
        return np.asarray(self.setting("control.loop_gain")[:, None] * gain)

    def _distinct_values(
        self, key: str, default: float | None, *, only_if_several: bool = False
    ) -> tuple[list[Any], NDArray[np.intp], str]:
        """The values that a key had, and the place of each row's value among them.

        The text names the column that follows the key if that is a stream, and may be empty.
        `only_if_several` spares the reading of an array that is the key's only value.
        """
        if not self._files or not len(self["frame"]):
            return [default], np.zeros(len(self["frame"]), np.intp), ""
        numbers, of_row = np.unique(self["generation"], return_inverse=True)
        holders: list[Settings] = []
        by_origin, by_number, column = {}, {}, ""
        for number, settings in self._generations(numbers.tolist()):
            origin, column = settings.origin(key), settings.resolved["sampled"].get(key, column)
            if origin not in by_origin:
                by_origin[origin] = len(holders)
                holders.append(settings)
            by_number[number] = by_origin[origin]
        spared = only_if_several and len(holders) == 1
        values = [default] if spared else [settings.get(key, default) for settings in holders]
        return values, np.array([by_number[number] for number in numbers.tolist()])[of_row], column

    @property
    def times(self) -> NDArray[np.datetime64]:
        """For each row, when the loop saw the frame, in UTC."""
        return self["seen"].astype("datetime64[ns]")

    @property
    def latency_us(self) -> NDArray[np.float64]:
        """For each row, the time from seeing the frame to publishing its last output."""
        return np.asarray((self["published"] - self["seen"]) / 1e3)

    def select(self, rows: slice | NDArray[Any]) -> Telemetry:
        """Some rows, by slice, indices or mask."""
        return self._of({name: values[rows] for name, values in self.items()}, self._files)

    def join(self, other: Telemetry) -> tuple[Telemetry, Telemetry]:
        """Both recordings, cut to the frames that they share, as when two loops read one camera."""
        for frames in (self["frame"], other["frame"]):
            if len(np.unique(frames)) < len(frames):
                raise InputError("frame numbers repeat, as after a camera restart; select() a part")
        _, mine, theirs = np.intersect1d(self["frame"], other["frame"], return_indices=True)
        return self.select(mine), other.select(theirs)

    def runs(self, shortest: int = 1) -> list[Telemetry]:
        """The stretches of at least so many rows with no gap beyond the commonest step in frame."""
        return [self.select(slice(*run)) for run in self._runs() if run[1] - run[0] >= shortest]

    def longest_run(self) -> Telemetry:
        """The longest of runs()."""
        return self.select(slice(*max(self._runs(), key=lambda run: run[1] - run[0])))

    def _runs(self) -> Iterator[tuple[int, int]]:
        steps = np.diff(self["frame"])
        values, counts = np.unique(steps, return_counts=True)
        breaks = np.flatnonzero(steps != values[counts.argmax()]) + 1 if len(steps) else steps
        return itertools.pairwise([0, *breaks.tolist(), len(self["frame"])])

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self._columns[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        """The number of columns, as for any mapping."""
        return len(self._columns)

    def __repr__(self) -> str:
        return f"<Telemetry of {len(self['frame'])} frames: {', '.join(self)}>"
