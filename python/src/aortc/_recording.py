"""The files of a recording, and which of their rows fall in a range of time."""

from __future__ import annotations

import bisect
import contextlib
import datetime
import math
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from aortc._frames_file import FramesFile, GoodRows
from aortc._generations import DamageError
from aortc._library import InputError

Moment = float | str | datetime.datetime | np.datetime64

NEVER = 2**63 - 1
_FILES = "frames-*.fits"
_UNIX_TIMES_FROM = 1e9


class DamageWarning(UserWarning):
    """The last file of a recording ends early. The rows before the damage are given."""


@dataclass(frozen=True)
class Part:
    """Some rows of one file."""

    file: FramesFile
    first: int
    end: int

    def seen(self, index: int) -> int:
        """The time of one of those rows."""
        row = range(self.first, self.end)[index]
        return int(self.file.fields(["seen"], row, row + 1)["seen"][0])


def _find_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = list(path.glob(_FILES)) or list(path.glob(f"*/{_FILES}"))
    folders = sorted({file.parent.name for file in files})
    if len(folders) != 1:
        found = f"several recordings; name one of {', '.join(folders)}" if files else "no recording"
        raise InputError(f"{path} holds {found}")
    return sorted(files, key=lambda file: (len(file.name), file.name))


def _date_ns(moment: str | datetime.datetime | np.datetime64) -> int:
    if isinstance(moment, str):
        try:
            moment = datetime.datetime.fromisoformat(moment.replace("Z", "+00:00"))
        except ValueError:
            raise InputError(f"{moment!r} is no time like 2027-01-14T03:15:00") from None
    if isinstance(moment, datetime.datetime) and moment.tzinfo:
        moment = moment.astimezone(datetime.timezone.utc).replace(tzinfo=None)
    return int(np.array(moment, "datetime64[ns]").astype(np.int64))


class Recording:
    """Only the files that a range touches are opened, and a few more to find them."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._paths = _find_files(path)
        self._firsts = np.full(len(self._paths), -1)  # -1 until that file has been read
        self._latest: tuple[int, GoodRows | None] | None = None

    def _first_seen(self, index: int) -> int:
        """When a file's first row was seen. For a file with no good row, the next file's time."""
        for later in range(index, len(self._paths)):
            if self._firsts[later] < 0:
                self._firsts[later] = 0
                with contextlib.suppress(DamageError):
                    self._firsts[later] = FramesFile(self._paths[later]).first_seen
            if self._firsts[later]:
                return int(self._firsts[later])
        return NEVER

    def nanoseconds(self, moment: Moment | None, default: int) -> int:
        if moment is None:
            return default
        if isinstance(moment, str | datetime.datetime | np.datetime64):
            return _date_ns(moment)
        if not (math.isfinite(moment) and 0 <= moment < NEVER / 1e9):
            raise InputError(f"{moment} is neither seconds into the recording nor a Unix time")
        origin = 0 if moment >= _UNIX_TIMES_FROM else self._first_seen(0)
        return origin + round(moment * 1e9)

    def _read(self, index: int) -> GoodRows | None:
        if self._latest and self._latest[0] == index:
            return self._latest[1]
        try:
            rows = GoodRows(FramesFile(self._paths[index]))
            count, damage = rows.count, rows.damage
        except DamageError as error:
            rows, count, damage = None, 0, str(error)
        if damage and index + 1 < len(self._paths):
            raise InputError(f"{damage}; move {self._paths[index].name} away to read the rest")
        if damage and index == 0 and not count:
            raise InputError(f"{damage}, and cannot be read as telemetry")
        if damage:
            message = f"{damage}; the recording ends with {count} good rows of it"
            warnings.warn(message, DamageWarning, stacklevel=2)
        self._latest = index, rows
        return rows

    def _from(self, start: int, end: int) -> Iterator[GoodRows]:
        indices = range(len(self._paths))
        first = max(bisect.bisect(indices, start, key=self._first_seen) - 1, 0) if start else 0
        for index in indices[first:]:
            if index > first and end < NEVER and end <= self._first_seen(index) < NEVER:
                return
            rows = self._read(index)
            if rows and rows.count:
                yield rows
                if rows.last_seen >= end:
                    return

    def parts(self, start: int, end: int) -> list[Part]:
        """The rows seen from `start` up to, but not at, `end`."""
        parts = [
            Part(rows.file, rows.count_before(start), rows.count_before(end))
            for rows in self._from(start, end)
        ]
        return [part for part in parts if part.end > part.first]

    def next_seen(self, start: int) -> int:
        """The time of the first row from `start` on, or NEVER."""
        for rows in self._from(start, NEVER):
            if (row := rows.count_before(start)) < rows.count:
                return Part(rows.file, row, row + 1).seen(0)
        return NEVER

    def describe_span(self) -> str:
        first = self._first_seen(0)
        if first == NEVER:
            return "it has none at all"
        return f"it begins at {np.datetime64(first, 'ns').astype('datetime64[ms]')} UTC"
