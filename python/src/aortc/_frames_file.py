"""One file of a recording's frames. docs/telemetry-format.md describes the format."""

from __future__ import annotations

import bisect
import gzip
import math
import re
import warnings
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO, cast

import numpy as np
from numpy.typing import NDArray

from aortc._generations import DamageError, Generations
from aortc._library import InputError

FORMAT = 2
_BLOCK = 2880
_CHUNK_BYTES = 8 << 20
_BLOCK_ROWS = 16384
_TYPES = {"L": "u1", "A": "S1", "B": "u1", "I": "i2", "J": "i4", "K": "i8", "E": "f4", "D": "f8"}


def is_input(name: str) -> bool:
    return name.rpartition("_")[2] == "input"


def _cell(table: Mapping[str, Any], number: int) -> tuple[str, str, tuple[int, ...]]:
    """A column as a field of a numpy record."""
    name = table[f"TTYPE{number}"].lower()
    count, letter = re.findall(r"(\d*)([A-Z])", table[f"TFORM{number}"])[0]
    shape = [int(size) for size in re.findall(r"\d+", table.get(f"TDIM{number}", count or "1"))]
    if not is_input(name) and letter == "E" and len(shape) == 2 and shape[1] == 1:
        shape = shape[:1]
    if shape == [1] and (letter != "E" or is_input(name)):
        shape = []
    return name, ">" + _TYPES[letter], tuple(reversed(shape))


class FramesFile:
    """The file's headers are read at once, and its rows a chunk at a time."""

    def __init__(self, path: Path) -> None:
        from astropy.io import fits  # slow to import, and not needed for streams

        self.path = path
        with self._open() as file, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of damage, which is reported in our own words
            try:
                self.header = header = fits.Header.fromfile(file)
                version = header.get("AORTCTLM")
                if isinstance(version, int) and version <= FORMAT:
                    file.seek(math.ceil(4 * header.get("NAXIS1", 0) / _BLOCK) * _BLOCK, 1)
                    table = fits.Header.fromfile(file)
            except (OSError, EOFError, ValueError):
                raise DamageError(f"{path} is empty, cut short or not a FITS file") from None
            self._rows_at = file.tell()
            self._bytes = file.seek(0, 2)
        if not isinstance(version, int):
            raise InputError(f"{path} cannot be read as telemetry: it is not a recording")
        if version > FORMAT:
            raise InputError(f"{path} has format {version}, which needs a later aortc")
        try:
            self._read_table(table)
        except (KeyError, IndexError, TypeError, ValueError) as error:
            raise InputError(f"{path} cannot be read as telemetry: {error}") from None

    def _open(self) -> BinaryIO:
        return cast(BinaryIO, (gzip.open if self.path.suffix == ".gz" else open)(self.path, "rb"))

    def _read_table(self, table: Mapping[str, Any]) -> None:
        numbers = range(1, table["TFIELDS"] + 1)
        self._row = np.dtype([_cell(table, number) for number in numbers])
        if self._row.itemsize != table["NAXIS1"]:
            raise ValueError("its columns do not add up to its rows")
        self._declared_rows = int(table["NAXIS2"])
        self.types: dict[str, np.dtype[Any]] = {}
        self.shapes: dict[str, tuple[int, ...]] = {}
        for number, name in zip(numbers, self._row.names or (), strict=True):
            stored = self._row[name].base
            # FITS stores an integer type that it lacks with the other signedness and an offset.
            kind = {"i": "u", "u": "i"}[stored.kind] if table.get(f"TZERO{number}") else stored.kind
            if name != "whole":
                self.types[name] = np.dtype(f"{kind}{stored.itemsize}")
                self.shapes[name] = self._row[name].shape
        for name in ("frame", "seen", "generation"):
            if name not in self.types:
                raise ValueError(f"it lacks the column {name}")

    def is_field(self, name: str) -> bool:
        return self.types[name] == np.int64 and not is_input(name)

    @property
    def stored_rows(self) -> int:
        return min(self._declared_rows, (self._bytes - self._rows_at) // self._row.itemsize)

    @property
    def is_cut_short(self) -> bool:
        return self.stored_rows < self._declared_rows

    def _chunks(self, first: int, end: int) -> Iterator[tuple[int, NDArray[Any]]]:
        """The file is mapped, so that only the pages of the columns in use are read."""
        size = self._row.itemsize
        step = max(_CHUNK_BYTES // size, 1)
        with self._open() as file:
            for row in range(first, end, step):
                count, offset = min(step, end - row), self._rows_at + row * size
                if isinstance(file, gzip.GzipFile):
                    file.seek(offset)
                    yield row, np.frombuffer(file.read(count * size), self._row)
                else:
                    yield row, np.memmap(file, self._row, "r", offset, count)

    def read(self, first: int, end: int, columns: dict[str, NDArray[Any]]) -> None:
        """Put those rows at the start of each of `columns`."""
        for row, chunk in self._chunks(first, end):
            for name, out in columns.items():
                values, wanted = chunk[name], self.types.get(name, chunk[name].dtype)
                if wanted.kind != values.dtype.kind:
                    top = np.array(1 << (8 * wanted.itemsize - 1)).astype(wanted)
                    values = values.astype(wanted) ^ top
                out[row - first : row - first + len(chunk)] = values

    def fields(self, names: Collection[str], first: int, end: int) -> dict[str, NDArray[np.int64]]:
        """Some rows of the integer columns `names`, leaving out any that the file lacks."""
        present = [name for name in names if name in (self._row.names or ())]
        columns = {name: np.empty(end - first, np.int64) for name in present}
        self.read(first, end, columns)
        return columns

    def _first(self, field: str) -> int:
        value = np.zeros(1, np.int64)
        self.read(0, min(self.stored_rows, 1), {field: value})
        return int(value[0])

    @property
    def first_seen(self) -> int:
        """When the file's first row was seen, or 0 if that row is lost."""
        return self._first("seen")

    @cached_property
    def first_generation(self) -> int:
        return self._first("generation")

    @cached_property
    def generations(self) -> Generations:
        folder, changes = self.path.parent, self.header.get("CHANGES", "changes")
        return Generations(self.path, folder / self.header["SETTINGS"], folder / changes)


class GoodRows:
    """The rows of a file before any damage. They are read in blocks, to bound the memory used."""

    def __init__(self, file: FramesFile) -> None:
        self.file = file
        self.count = self.last_seen = 0
        self.damage = f"{file.path} is cut short" if file.is_cut_short else None
        self._block_starts: list[int] = []
        """When the first row of each block was seen."""
        while self.count < file.stored_rows and self._take_block():
            pass

    @cached_property
    def _good_changes(self) -> int:
        return self.file.generations.count_good_lines()

    def _take_block(self) -> bool:
        """Check the next block of rows. Returns False if the block is damaged."""
        file, first = self.file, self.count
        rows = min(_BLOCK_ROWS, file.stored_rows - first)
        end = min(first + rows + 1, file.stored_rows)
        columns = file.fields(("seen", "whole", "change"), first, end)
        whole = columns["seen"] != 0
        # Format 1 has no mark at the end of a row. So if the next row begins with zeros, they
        # may have begun in this row, which is then taken as damaged.
        whole &= columns["whole"] != 0 if "whole" in columns else np.r_[whole[1:], True]
        good = rows if whole[:rows].all() else int(whole.argmin())
        if good < rows:
            self.damage = f"{file.path} has zeros in place of rows"
        changes = columns.get("change", np.zeros(0, np.int64))[:good]
        if changes.any() and (lines := self._good_changes) < changes.max():
            good = int(np.argmax(changes > lines))
            self.damage = f"the changes beside {file.path} are damaged at change {lines + 1}"
        if good:
            self._block_starts.append(int(columns["seen"][0]))
            self.count, self.last_seen = first + good, int(columns["seen"][good - 1])
        return good == rows

    def count_before(self, nanoseconds: int) -> int:
        """How many rows were seen before that time."""
        if nanoseconds > self.last_seen:
            return self.count
        block = bisect.bisect_left(self._block_starts, nanoseconds) - 1
        if block < 0:
            return 0
        first = block * _BLOCK_ROWS
        seen = self.file.fields(["seen"], first, min(first + _BLOCK_ROWS, self.count))["seen"]
        return first + int(np.searchsorted(seen, nanoseconds))
