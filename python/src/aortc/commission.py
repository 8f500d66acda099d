"""Measuring, masks, modes and control matrices, on numpy arrays.

Each function runs the `aortc` command of its name. Keyword arguments are that command's options,
with `_` for `-`: `max_modes=100` is `--max-modes 100`, `True` is a switch, a tuple such as `(7, 5)`
is a size with x first, and None is left out. Where a command reads an array, give an array, a path
or "stream:NAME". Its warnings become Python's, and a dictionary given as `report` is filled with
what it reports.
"""

import json
import os
import tempfile
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from aortc._command import run_aortc
from aortc._library import Error, InputError, StrPath

Source = ArrayLike | StrPath
Report = dict[str, Any]

_BAD_INPUT = 2


def _argument(name: str, value: Source, folder: Path) -> str:
    """The text that stands for `value` on a command line. An array is saved in `folder`."""
    if isinstance(value, str | os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, tuple) and name in ("grid", "size", "origin"):
        return "x".join(map(str, value))
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold real numbers, not {array.dtype}")
    if array.ndim == 0:
        return str(array.item())
    path = folder / f"{name}.npy"
    np.save(path, array)
    return str(path)


def _flags(options: Mapping[str, Any], folder: Path) -> list[str]:
    flags = []
    for name, value in options.items():
        flag = "--" + name.replace("_", "-")
        if isinstance(value, bool | np.bool_):
            flags += [flag] if value else []
        elif value is not None:
            flags.append(f"{flag}={_argument(name, value, folder)}")
    return flags


def _run(
    command: Sequence[str],
    operands: Mapping[str, Any],
    options: Mapping[str, Any],
    report: Report | None,
    directory: StrPath | None,
) -> NDArray[Any]:
    with tempfile.TemporaryDirectory(prefix="aortc-") as name:
        folder = Path(name)
        result = folder / "result.npy"
        inputs = [_argument(key, value, folder) for key, value in operands.items()]
        status, out, err = run_aortc(
            [*command, "--json", *_flags(options, folder), "--", *inputs, str(result)], directory
        )
        lines = err.replace(name + os.sep, "").splitlines()
        # A command that fails says why in its last line.
        cause = lines.pop() if status > 0 and lines else f"aortc ended with status {status}"
        for line in lines:
            warnings.warn(line, stacklevel=3)
        if status != 0:
            raise (InputError if status == _BAD_INPUT else Error)(cause)
        if report is not None:
            report.update(json.loads(out))
            report.pop("output", None)
        array: NDArray[Any] = np.load(result)
        return array


def pinv(
    response: Source,
    *,
    report: Report | None = None,
    directory: StrPath | None = None,
    **options: Source | None,
) -> NDArray[Any]:
    """The control matrix, for `reconstruct.matrix`.

    `response` is (modes, values) or (modes, height, width), and so is the result. For the
    textbook's (values, modes), give `layout="slice-per-output"`; the result is then the same as
    numpy.linalg.pinv's. Other options include `cutoff`, `noise`, `prior` and `device`.
    """
    return _run(["pinv"], {"response": response}, options, report, directory)


def basis(
    kind: Literal["kl", "zernike", "fourier"],
    mask: Source,
    modes: int | None = None,
    *,
    report: Report | None = None,
    directory: StrPath | None = None,
    **options: Source | None,
) -> NDArray[np.float32]:
    """Modes for `project.modes`, as (modes, height, width). `mask` is an image of the mirror.

    Options include `slave`, `influence` and `pupil`, and for "kl" `outer_scale`.
    """
    return _run(["basis", kind], {"mask": mask}, options | {"modes": modes}, report, directory)


def mask(
    kind: Literal["pixels", "subapertures", "actuators"],
    source: Source,
    *,
    report: Report | None = None,
    directory: StrPath | None = None,
    **options: Source | None,
) -> NDArray[np.bool_]:
    """What is lit in a mean frame, or live in a response. `report["dead"]` has flat indices."""
    return _run(["mask", kind], {"source": source}, options, report, directory).astype(bool)


def measure(
    kind: str,
    *streams: str,
    report: Report | None = None,
    directory: StrPath | None = None,
    **options: Source | None,
) -> NDArray[Any]:
    """What `aortc measure KIND STREAMS... OUT` saves, such as a "dark" or a "response".

    For "latency" that is the step response, and the delay is `report["delay_frames"]`. If the call
    is interrupted, it returns only once the mirror is back as it was.
    """
    operands = {f"stream_{index}": name for index, name in enumerate(streams)}
    return _run(["measure", kind], operands, options, report, directory)
