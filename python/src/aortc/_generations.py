"""The settings and arrays that a recording kept, for one file of frames."""

from __future__ import annotations

import contextlib
import functools
import itertools
import json
import math
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aortc._command import run_aortc
from aortc._library import Error, InputError


class DamageError(InputError):
    """Damage of the kind that a power cut or a broken copy can cause."""


def repeated(runs: Mapping[str, Any]) -> NDArray[np.float64]:
    """The values that a recording stores as runs of equal ones."""
    return np.repeat(np.array(runs["values"], float), runs["repeats"])


def _json_lines(path: Path) -> Iterator[dict[str, Any]]:
    """The lines before the first that is damaged. A missing file has none."""
    with contextlib.suppress(FileNotFoundError, ValueError), path.open("rb") as file:
        yield from map(json.loads, file)


def _read_values(path: Path, place: dict[str, Any]) -> NDArray[np.float32]:
    with path.open("rb") as file:
        file.seek(place["offset"])
        data = file.read(min(4 * math.prod(place["shape"]), path.stat().st_size))
    if zlib.crc32(data) != place["crc32"]:
        raise DamageError(f"{path} is damaged at byte {place['offset']}")
    return np.frombuffer(data, "<f4").reshape(place["shape"][::-1]).copy()


def _read_image(path: Path) -> NDArray[np.float32]:
    from astropy.io import fits

    # Given a name, astropy would take one that looks like a URL for a URL.
    with path.open("rb") as file:
        return np.asarray(fits.getdata(file, memmap=False), np.float32)


class Settings(Mapping[str, Any]):
    """The values of one generation, by keys such as "control.gain". Unset keys are left out.

    An array is read when it is asked for. A list or a value with ranges is given for every element.
    """

    def __init__(
        self, source: Generations, resolved: dict[str, Any], changed: dict[str, Any]
    ) -> None:
        self.resolved, self._source, self._changed = resolved, source, changed
        self._values: dict[str, Any] = resolved["settings"]

    def _array(self, key: str, name: str) -> NDArray[np.float32]:
        try:
            if key in self._changed:
                array = _read_values(self._source.values_path, self._changed[key])
            else:
                array = _read_image(self._source.settings_path.parent / name)
        except (OSError, TypeError) as error:
            raise InputError(f"the recording has lost {key}: {error}") from None
        return array.ravel() if array.size == max(array.shape) else array

    def __getitem__(self, key: str) -> Any:  # noqa: ANN401
        value = self._values[key]
        if not isinstance(value, dict):
            return value
        return self._array(key, value["array"]) if "array" in value else repeated(value)

    def is_sampled(self, key: str) -> bool:
        """Whether the loop read the key from a stream on every frame, with no new generation."""
        from astropy.io import fits

        if key not in self.resolved["sampled"]:
            return False
        path = self._source.settings_path.parent / self._values[key]["array"]
        with contextlib.suppress(OSError), path.open("rb") as file:
            return bool(fits.getheader(file).get("SOURCE", "").startswith("stream:"))
        return True  # since nothing shows that it was not

    def origin(self, key: str) -> str:
        """Text that is equal for two generations if they have the same value of that key."""
        place = self._changed.get(key)
        return repr((self._values.get(key), place and (place["crc32"], place["shape"])))

    def __contains__(self, key: object) -> bool:
        return key in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return f"<Settings {self._values}>"


class Generations:
    """The generation that a file begins with, and those that its changes bring."""

    def __init__(self, frames_path: Path, settings_path: Path, changes_stem: Path) -> None:
        self.frames_path, self.settings_path = frames_path, settings_path
        self.values_path = changes_stem.with_name(changes_stem.name + ".f32")
        self._changes_path = changes_stem.with_name(changes_stem.name + ".jsonl")

    def count_good_lines(self) -> int:
        count = 0
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
            for line in _json_lines(self._changes_path):
                for place in [*line.get("arrays", {}).values(), line.get("state")]:
                    if place:
                        _read_values(self.values_path, place)
                count += 1
        return count

    @functools.cached_property
    def _lines_from_aortc(self) -> list[str]:
        try:
            status, out, err = run_aortc(["resolve", "--print", "--", str(self.frames_path)])
        except Error:
            raise InputError(
                f"{self.frames_path} has no resolved settings beside it; install aortc here, or "
                "run 'aortc resolve' once on the recording where aortc is installed"
            ) from None
        if status != 0:
            cause = err.strip().rpartition("\n")[2]
            raise InputError(f"the recording's settings cannot be read: {cause}")
        return out.splitlines()

    def _resolved_lines(self) -> Iterator[dict[str, Any]]:
        """aortc works out the lines that are not stored, as for a recording from before 0.3.0."""
        number = self.frames_path.name.removeprefix("frames-").partition(".fits")[0]
        stored = 0
        for line in _json_lines(self.frames_path.with_name(f"resolved-{number}.jsonl")):
            stored += 1
            yield line
        yield from map(json.loads, self._lines_from_aortc[stored:])

    def each(self) -> Iterator[tuple[int, Settings]]:
        """The number and the settings of each generation, in order."""
        later = (line["arrays"] for line in _json_lines(self._changes_path) if "arrays" in line)
        resolved: dict[str, Any] = {"settings": {}}
        changed: dict[str, Any] = {}
        new_arrays = itertools.chain([changed], later)
        for arrays, line in zip(new_arrays, self._resolved_lines(), strict=False):
            merged = resolved["settings"] | line.get("settings", {})
            values = {key: value for key, value in merged.items() if value is not None}
            resolved, changed = resolved | line | {"settings": values}, changed | arrays
            yield line["generation"], Settings(self, resolved, changed)
