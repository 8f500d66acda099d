"""Monitoring and steering of a running aortcd."""

import contextlib
import enum
import json
import os
import re
import secrets
import time
import warnings
import zlib
from collections.abc import Mapping
from ctypes import byref, c_char_p, c_void_p
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from aortc._library import Error, InputError, StrPath, check, encode, library, take_text
from aortc.stream import Stream

Value = bool | float | str | list[Any] | None

# A longer list could pass the control socket's limit on a request.
_LONGEST_LIST = 16384


class SettingsWarning(UserWarning):
    """The daemon made a change, but thinks that it may be a mistake."""


class _Takes(enum.Enum):
    NO_ARRAY = enum.auto()
    ARRAY = enum.auto()
    LIST_OR_ARRAY = enum.auto()


def _settings_syntax(value: ArrayLike | StrPath | None) -> str:
    if value is None:
        return "default"
    if isinstance(value, str | os.PathLike):
        return os.fspath(value)
    array = np.asarray(value)
    # A vector that was read from a stream is (1, n).
    return json.dumps((array.ravel() if array.ndim else array).tolist())


def _without_warnings(reply: c_void_p, stacklevel: int) -> str:
    text = take_text(reply)
    while warning := re.match("warning: (.*)\n", text):
        warnings.warn(warning[1], SettingsWarning, stacklevel=stacklevel)
        text = text[warning.end() :]
    return text


class Loop:
    """A loop, by name. A Loop holds no connection, so it survives a restart of the daemon.

    Each command returns once it is in effect, or raises the daemon's reason for refusing it.
    What the daemon accepts with a warning gives a SettingsWarning.
    """

    def __init__(
        self, name: str, *, directory: StrPath | None = None, timeout: float = 120
    ) -> None:
        self.name = name
        self.directory = directory
        self.timeout = timeout
        self._known_keys: dict[str, _Takes] = {}

    def status(self) -> dict[str, Any]:
        """What `aortc status NAME --json` prints."""
        text = c_void_p()
        check(library().aortc_loop_status(encode(self.directory), encode(self.name), byref(text)))
        status: dict[str, Any] = json.loads(take_text(text))
        return status

    def open_loop(self) -> None:
        """Stop commanding the mirror, which holds its shape."""
        self._command("open")

    def close_loop(self, *, blend: bool = False) -> None:
        """Start commanding the mirror. With `blend`, carry on from whatever shape it holds."""
        self._command("close", "blend" if blend else None)

    def wait_until_locked(self, timeout: float | None = None) -> None:
        """Return once the loop is closed, is not clipping, and clearly helps.

        Raises Error as soon as the loop is open, and TimeoutError after `timeout` seconds, which
        default to the Loop's own.
        """
        seconds = self.timeout if timeout is None else timeout
        deadline = time.monotonic() + seconds
        while not (status := self.status())["locked"]:
            if status["loop"] != "closed":
                why = status["open_reason"] or "it has no control group"
                raise Error(f"loop {self.name} is open: {why}")
            if time.monotonic() >= deadline:
                why = status["trouble"] or "it is clipping, or does not clearly help"
                raise TimeoutError(f"loop {self.name} has not locked within {seconds:g} s: {why}")
            time.sleep(0.01)

    def zero(self) -> None:
        """Clear the integrator and send that to the mirror."""
        self._command("zero")

    def reload(self) -> str:
        """Go back to the settings file. The text lists the set() values that this dropped."""
        return self._command("reload")

    def load(self, path: StrPath) -> str:
        """As reload(), but from another settings file, which reload() reads from then on."""
        return self._command("load", os.fspath(path))

    def set(self, key: str, value: ArrayLike | StrPath | None) -> None:
        """Change a setting such as "control.gain[0:2]". None restores its default.

        A key that names an array, such as "calibrate.dark", also takes the array itself.
        """
        self._change({key: value})

    def update(self, settings: Mapping[str, ArrayLike | StrPath | None]) -> None:
        """As set() for several keys, which change between the same two frames or not at all."""
        if settings:
            self._change(settings)

    def get(self, key: str) -> Value:
        """A setting's value, or None if it is unset. A group or a value with ranges is text."""
        text = self._command("get", key).strip()
        try:
            value: Value = None if text == "none" else json.loads(text)
        except json.JSONDecodeError:
            return text
        return value

    def settings(self) -> str:
        """The settings in force, as a settings file."""
        return self._command("get")

    def settings_dict(self) -> dict[str, Any]:
        """The settings in force, as `aortc get NAME --json` prints them."""
        settings: dict[str, Any] = json.loads(self._command("get", None, "--json"))
        return settings

    def resolved(self) -> dict[str, Any]:
        """What the daemon made of its masks, maps and ranges: the request `resolved`."""
        resolved: dict[str, Any] = json.loads(self._command("resolved"))
        return resolved

    def get_array(self, key: str) -> NDArray[np.float32] | None:
        """The array that the daemon loaded for `key`, of up to 65536 values, or None if none."""
        report = json.loads(self._command("array", key, "values"))
        if report["location"] is None:
            return None
        return np.array(report["values"], np.float32).reshape(report["shape"][::-1])

    def array_checksum(self, key: str) -> str | None:
        """Of the array that the daemon loaded for `key`, or None if none."""
        checksum: str | None = json.loads(self._command("array", key)).get("checksum")
        return checksum

    def save_settings(self, path: StrPath, *, keep_streams: bool = False) -> str:
        """Write a settings file, with copies of its arrays in the folder `path`.arrays.

        The text lists the followed streams that became copies; `keep_streams` leaves those alone.
        """
        return self._command("save", os.fspath(path), "--keep-streams" if keep_streams else None)

    def load_matrix(self, matrix: ArrayLike | StrPath, key: str = "reconstruct.matrix") -> None:
        """Swap in a matrix, or the array of any other `key`, between two frames.

        `matrix` is an array such as (modes, height, width), a FITS path or "stream:NAME".
        """
        self._change({key: matrix}, longest_list=0)

    def __repr__(self) -> str:
        return f"Loop({self.name!r})"

    def _command(self, command: str, key: str | None = None, value: str | None = None) -> str:
        reply = c_void_p()
        words = (self.directory, self.name, command, key, value)
        check(library().aortc_loop_command(*map(encode, words), self.timeout, byref(reply)))
        return _without_warnings(reply, stacklevel=4)

    def _takes(self, key: str) -> _Takes:
        if "[" in key:
            return _Takes.NO_ARRAY
        if key not in self._known_keys:
            try:
                takes_list = json.loads(self._command("array", key))["takes_list"]
                self._known_keys[key] = _Takes.LIST_OR_ARRAY if takes_list else _Takes.ARRAY
            except InputError:
                return _Takes.NO_ARRAY  # or there is no such key, which `set` will say
        return self._known_keys[key]

    def _stream_prefix(self, key: str) -> str:
        # A stream's name has at most 79 bytes.
        # `aortc get --save` recognises these names by their ending.
        stem = f"{self.name[:32]}_{key}"
        if len(encoded := os.fsencode(stem)) > 63:
            stem = f"{key[-54:]}_{zlib.crc32(os.fsencode(self.name) + encoded):08x}"
        return f"{stem}_loaded_"

    def _loaded_stream(self, key: str) -> str | None:
        """The stream in which an earlier call passed the array that this key has now."""
        ours = re.escape(self._stream_prefix(key)) + "[0-9a-f]{8}"
        found = re.search(f'"stream:({ours})"', self._command("get", key))
        return found[1] if found else None

    def _needs_stream(self, key: str, values: NDArray[Any], longest_list: int) -> bool:
        takes = self._takes(key)
        too_long = takes is _Takes.LIST_OR_ARRAY and values.size > longest_list
        return values.ndim > 0 and (takes is _Takes.ARRAY or too_long)

    def _change(
        self, settings: Mapping[str, ArrayLike | StrPath | None], longest_list: int = _LONGEST_LIST
    ) -> None:
        array_keys = [key for key in settings if self._takes(key) is not _Takes.NO_ARRAY]
        earlier = {key: self._loaded_stream(key) for key in array_keys}
        deadline = time.monotonic() + self.timeout
        texts, made, reply = [], [], c_void_p()
        try:
            for key, value in settings.items():
                values = np.asarray(value)
                if not self._needs_stream(key, values, longest_list // len(settings)):
                    texts.append(_settings_syntax(value))
                    continue
                # A new stream each time keeps a refused array from damaging the one in force.
                name = self._stream_prefix(key) + secrets.token_hex(4)
                with Stream.create(name, values.shape, directory=self.directory) as stream:
                    made.append(name)
                    stream.write(values)
                texts.append(f"stream:{name}")
            words = c_char_p * len(texts)
            pairs = words(*map(encode, settings)), words(*map(encode, texts)), len(texts)
            where = encode(self.directory), encode(self.name)
            check(library().aortc_loop_set(*where, *pairs, self.timeout, byref(reply)))
        except Exception:
            # A request that has timed out may still be loading the streams.
            if time.monotonic() < deadline:
                for name in made:
                    Stream.remove(name, directory=self.directory)
            raise
        for key, old in earlier.items():
            if old and old != self._loaded_stream(key):
                with contextlib.suppress(Error):
                    Stream.remove(old, directory=self.directory)
        _without_warnings(reply, stacklevel=4)
