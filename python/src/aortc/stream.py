"""milk streams as numpy arrays."""

from __future__ import annotations

import math
import operator
import time
import weakref
from collections.abc import Sequence
from ctypes import byref, c_size_t, c_uint64, c_void_p
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from aortc._library import TIMEOUT, Error, Frame, InputError, StrPath, check, encode, library

# In the order of enum aortc_type, which starts at 1.
_TYPES = ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f4", "f8", "c8", "c16", "f2"]
_DTYPES = {code: np.dtype(name) for code, name in enumerate(_TYPES, start=1)}
_CODES = {dtype: code for code, dtype in _DTYPES.items()}
_REPLACE, _EVERYONE, _VERSION_2_01 = 1, 2, 4
_MOST_SLICES = 4096
# Python sees Ctrl-C only between calls of the library.
_LONGEST_CALL_SECONDS = 0.2


@dataclass(frozen=True)
class FrameInfo:
    """What a stream said of a frame."""

    count: int
    """The stream's number for the frame: milk's cnt0."""
    origin_count: int
    """Of a loop's output, the number of the input frame that it was made from. Otherwise 0."""
    missed: int
    """How many frames went by unread since the last frame that was given."""
    atime_ns: int
    """When the frame was acquired, since 1970 on the writer's clock, or 0."""


class Stream:
    """An open stream. Shapes are in numpy's order, so milk's [x, y] is (y, x).

    One thread at a time may use the object. Closing the object leaves the stream in place.
    """

    def __init__(self, name: str, *, directory: StrPath | None = None) -> None:
        """Open an existing stream, by default in $MILK_SHM_DIR, /milk/shm or /tmp."""
        handle = c_void_p()
        check(library().aortc_stream_open(encode(directory), encode(name), byref(handle)))
        self._adopt(name, handle)

    def _adopt(self, name: str, handle: c_void_p) -> None:
        self._handle = handle
        self._release = weakref.finalize(self, library().aortc_stream_close, handle)
        # A daemon thread may still be waiting on the handle when the interpreter exits.
        self._release.atexit = False
        size = (c_size_t * 3)()
        axes = library().aortc_stream_shape(handle, size)
        self.name: str = name
        self.shape: tuple[int, ...] = tuple(reversed(size[:axes]))
        self.dtype: np.dtype[Any] = _DTYPES[library().aortc_stream_type(handle)]
        self.last: FrameInfo = FrameInfo(0, 0, 0, 0)
        """About the frame that read() or wait() gave last."""
        self._slices: NDArray[Any] | None = None

    @classmethod
    def create(
        cls,
        name: str,
        shape: Sequence[int],
        dtype: DTypeLike = np.float32,
        *,
        directory: StrPath | None = None,
        replace: bool = False,
        everyone: bool = False,
        version: str = "2.00",
    ) -> Stream:
        """Make a stream of zeros, or open the existing one if it has that type and size.

        `replace` makes a new one in any case, and `everyone` gives it mode 0666 instead of 0660.
        """
        sizes = [operator.index(size) for size in reversed(shape)]
        if not 1 <= len(sizes) <= 3 or not all(0 < size < 2**63 for size in sizes):
            raise InputError(f"a stream has 1 to 3 axes of positive length, not {tuple(shape)}")
        code = _CODES.get(np.dtype(dtype).newbyteorder("="))
        if code is None:
            raise InputError(f"a stream cannot hold {np.dtype(dtype)}")
        if version not in ("2.00", "2.01"):
            raise InputError(f'the version is "2.00" or "2.01", not {version!r}')
        flags = replace * _REPLACE | everyone * _EVERYONE | (version == "2.01") * _VERSION_2_01
        handle, size = c_void_p(), (c_size_t * 3)(*sizes)
        check(
            library().aortc_stream_create(
                encode(directory), encode(name), code, len(sizes), size, flags, byref(handle)
            )
        )
        stream = cls.__new__(cls)
        stream._adopt(name, handle)
        return stream

    @staticmethod
    def remove(name: str, *, directory: StrPath | None = None) -> None:
        """Delete a stream."""
        check(library().aortc_stream_remove(encode(directory), encode(name)))

    def write(self, frame: ArrayLike, *, atime_ns: int = 0, number: int | None = None) -> int:
        """Publish a frame, which has the stream's shape or is flat, and return its number.

        Values that the stream's type cannot hold are refused, apart from rounding between floats.
        `number` is the camera's own for the frame, from 1 on. Readers count its gaps as missed.
        """
        pixels, count = self._convert(np.asarray(frame)), c_uint64()
        self._set_number(number)
        check(
            library().aortc_stream_write(
                self._open_handle(), pixels.ctypes.data, pixels.nbytes, atime_ns, byref(count)
            )
        )
        return count.value

    def write_slice(
        self,
        frame: ArrayLike,
        index: int,
        slices: int | ArrayLike,
        *,
        atime_ns: int = 0,
        number: int | None = None,
    ) -> int:
        """Publish one slice of a whole frame, as a camera does while it reads out.

        `slices` is as the setting `input.slices`: their number, or each pixel's slice counted
        from 1. `index` counts from 0 and goes in order, but 0 may always begin the frame again.
        Returns the number of the last whole frame, which rises with the last slice.
        `number` is as for `write`, and may be given with any slice.
        """
        pixels, count = self._convert(np.asarray(frame)), c_uint64()
        if not 0 <= operator.index(index) <= _MOST_SLICES:
            raise InputError(f"stream {self.name}: there is no slice {index}")
        self._set_slices(np.asarray(slices))
        self._set_number(number)
        check(
            library().aortc_stream_write_slice(
                self._open_handle(),
                pixels.ctypes.data,
                pixels.nbytes,
                index,
                atime_ns,
                byref(count),
            )
        )
        return count.value

    def read(self) -> NDArray[Any]:
        """A whole copy of the present frame."""
        pixels, frame = np.empty(self.shape, self.dtype), Frame()
        check(
            library().aortc_stream_read(
                self._open_handle(), pixels.ctypes.data, pixels.nbytes, byref(frame)
            )
        )
        self._note(frame)
        return pixels

    def wait(self, timeout: float | None = None) -> NDArray[Any]:
        """A whole copy of the newest frame, as soon as this object has not given that frame yet.

        Raises TimeoutError after `timeout` seconds.
        """
        pixels, frame = np.empty(self.shape, self.dtype), Frame()
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        while True:
            seconds = min(max(deadline - time.monotonic(), 0), _LONGEST_CALL_SECONDS)
            result = library().aortc_stream_wait(
                self._open_handle(), pixels.ctypes.data, pixels.nbytes, seconds, byref(frame)
            )
            if result != TIMEOUT:
                check(result)
                self._note(frame)
                return pixels
            if time.monotonic() >= deadline:
                raise TimeoutError(f"stream {self.name}: no frame within {timeout} s")

    def close(self) -> None:
        """Unmap the stream and release its semaphore."""
        self._release()

    def __enter__(self) -> Stream:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Stream {self.name!r}, {self.dtype} {self.shape}>"

    def _open_handle(self) -> c_void_p:
        if not self._release.alive:
            raise Error(f"stream {self.name}: it was closed")
        return self._handle

    def _note(self, frame: Frame) -> None:
        self.last = FrameInfo(frame.count, frame.origin_count, frame.missed, frame.atime_ns)

    def _set_number(self, number: int | None) -> None:
        if number is None:
            return
        if not 0 <= operator.index(number) < 2**64:
            raise InputError(f"stream {self.name}: a frame cannot have the number {number}")
        check(library().aortc_stream_set_number(self._open_handle(), number))

    def _set_slices(self, slices: NDArray[Any]) -> None:
        if self._slices is not None and np.array_equal(slices, self._slices):
            return
        if slices.ndim:
            self._check_shape(slices)
        if slices.dtype.kind not in "uif" or not np.isin(slices, range(_MOST_SLICES + 1)).all():
            raise InputError(f"stream {self.name}: slices are whole numbers up to {_MOST_SLICES}")
        numbers = slices.astype(np.uint16, order="C")
        address = numbers.ctypes.data if numbers.ndim else None
        check(library().aortc_stream_set_slices(self._open_handle(), int(numbers.max()), address))
        self._slices = numbers

    def _check_shape(self, frame: NDArray[Any]) -> None:
        long_axes = tuple(size for size in self.shape if size > 1)
        if frame.squeeze().shape not in (long_axes, (math.prod(self.shape),)):
            raise InputError(f"stream {self.name}: a frame is {self.shape}, not {frame.shape}")

    def _convert(self, frame: NDArray[Any]) -> NDArray[Any]:
        self._check_shape(frame)
        if frame.dtype == self.dtype:
            return np.ascontiguousarray(frame)
        if frame.dtype.kind not in ("buifc" if self.dtype.kind == "c" else "buif"):
            raise InputError(f"stream {self.name}: {frame.dtype} cannot become {self.dtype}")
        with np.errstate(invalid="ignore", over="ignore"):
            pixels = frame.astype(self.dtype, order="C")
        if self.dtype.kind in "ui":
            faithful = np.array_equal(pixels, frame)
        else:
            faithful = np.array_equal(np.isfinite(pixels), np.isfinite(frame))
        if not faithful:
            raise InputError(f"stream {self.name}: {self.dtype} cannot hold these values")
        return pixels
