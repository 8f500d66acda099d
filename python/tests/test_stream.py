import signal
import subprocess

import numpy as np
import pytest
from astropy.io import fits

import aortc
from aortc import Stream
from aortc._library import TIMEOUT, library


@pytest.mark.parametrize(
    "dtype", ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8", "c8", "c16"]
)
def test_every_type_comes_back(dtype):
    frame = np.arange(24).reshape(2, 3, 4).astype(dtype)
    Stream.create("s", frame.shape, dtype).write(frame)
    back = Stream("s").read()
    assert back.dtype == frame.dtype
    np.testing.assert_array_equal(back, frame)


def test_axes_are_in_the_order_that_astropy_uses():
    frame = np.arange(6.0).reshape(3, 2).T.astype(">f4")  # neither contiguous nor native
    Stream.create("s", (2, 3)).write(frame)
    subprocess.run(["aortc", "stream", "save", "s", "s.fits"], check=True)
    np.testing.assert_array_equal(fits.getdata("s.fits"), frame)


def test_wait_gives_the_newest_frame_once(monkeypatch):
    writer, reader = Stream.create("s", (1,)), Stream("s")
    for value in (1, 2, 3):
        count = writer.write([value], atime_ns=10**18 + value)
    assert reader.wait(30) == 3
    assert reader.last == aortc.FrameInfo(count, 0, missed=2, atime_ns=10**18 + 3)
    with pytest.raises(TimeoutError):
        reader.wait(0.01)

    # A long wait is many calls of the library. The frame comes after the first has timed out.
    call = library().aortc_stream_wait

    def write_after_a_timeout(*arguments):
        result = call(*arguments)
        if result == TIMEOUT:
            writer.write([4])
        return result

    monkeypatch.setattr(library(), "aortc_stream_wait", write_after_a_timeout)
    assert reader.wait(30) == 4


def test_ctrl_c_ends_an_endless_wait():
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    stream = Stream.create("s", (1,))
    with pytest.raises(KeyboardInterrupt):
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        stream.wait()
    signal.signal(signal.SIGALRM, previous)


@pytest.mark.parametrize(
    ("dtype", "frame"),
    [
        ("f4", np.ones((3, 2))),
        ("f4", np.ones(5)),
        ("f4", np.full(6, 1e300)),
        ("f4", np.full(6, 1j)),
        ("f4", ["1"] * 6),
        ("u2", np.full(6, -1)),
        ("u2", np.full(6, 0.5)),
        ("u2", np.full(6, np.nan)),
    ],
)
def test_a_frame_that_does_not_fit_is_refused(dtype, frame):
    stream = Stream.create("s", (2, 3), dtype)
    with pytest.raises(aortc.InputError, match="stream s"):
        stream.write(frame)
    assert not stream.read().any()


def test_create_keeps_an_existing_stream_unless_told():
    Stream.create("s", (2,)).write([1, 2])
    assert Stream.create("s", (2,)).read().tolist() == [1, 2]
    with pytest.raises(aortc.Error):
        Stream.create("s", (3,))
    assert Stream.create("s", (3,), replace=True).read().tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    ("name", "shape", "dtype"),
    [
        ("a/b", (1,), "f4"),
        ("a\0b", (1,), "f4"),
        ("s", (), "f4"),
        ("s", (-1,), "f4"),
        ("s", (1, 1, 1, 1), "f4"),
        ("s", (1,), "O"),
    ],
)
def test_a_bad_stream_is_not_created(folder, name, shape, dtype):
    with pytest.raises(aortc.InputError):
        Stream.create(name, shape, dtype)
    assert not list(folder.iterdir())


def test_closing_and_removing(folder):
    (folder / "é d").mkdir()
    with Stream.create("s", (1,), directory=folder / "é d") as stream:
        pass
    with pytest.raises(aortc.Error, match="closed"):
        stream.read()
    Stream.remove("s", directory=folder / "é d")
    with pytest.raises(aortc.Error):
        Stream("s", directory=folder / "é d")


def test_slices_change_only_their_pixels_and_the_last_counts_the_frame():
    frame = np.arange(1, 13, dtype="u2").reshape(4, 3)
    inwards = np.repeat([1, 2, 2, 1], 3).reshape(4, 3)
    inwards[1, 1] = 0
    for slices, numbers in [
        (5, np.array([1, 1, 2, 2, 3, 3, 3, 4, 4, 5, 5, 5])),
        (inwards, inwards),
    ]:
        numbers = numbers.reshape(4, 3)
        with Stream.create("sliced", (4, 3), "u2", replace=True) as stream:
            for index in range(numbers.max()):
                assert stream.write_slice(frame, index, slices) == (index + 1 == numbers.max())
                with Stream("sliced") as other:
                    there = (numbers > 0) & (numbers <= index + 1)
                    assert np.array_equal(other.read(), frame * there)


def test_bad_slices_are_refused():
    frame = np.ones((4, 3), "f4")
    with Stream.create("sliced", (4, 3)) as stream:
        for index, slices, cause in [
            (1, 4, "slice 0 of 4 is next"),
            (-1, 4, "no slice -1"),
            (0, 13, "1 to 12 slices"),
            (0, 2.5, "whole numbers"),
            (0, np.ones((3, 4)), "a frame is"),
            (0, np.zeros((4, 3)), "no pixel has a slice"),
        ]:
            with pytest.raises(aortc.InputError, match=cause):
                stream.write_slice(frame, index, slices)
        assert not stream.read().any()
    with Stream.create("cube", (2, 4, 3)) as cube, pytest.raises(ValueError, match="cube"):
        cube.write_slice(np.ones((2, 4, 3)), 0, 2)
