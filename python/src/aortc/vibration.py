"""Filters that make a loop cancel lines of vibration."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from aortc._library import InputError

Floats = NDArray[np.float64]

_MOST_LINES = 16
_LONGEST_DELAY = 100
_ROUNDS = 30  # of fitting each line's section to the others


def _integrator(z: complex, gain: float, leak: float, delay: float) -> complex:
    """The open loop without a filter."""
    whole, fraction = divmod(delay, 1)
    return complex(gain * z**-whole * (1 - fraction + fraction / z) / (1 - (1 - leak) / z))


def _response(sos: Floats, z: complex) -> complex:
    powers = np.array([1, 1 / z, 1 / z**2])
    return complex(np.prod((sos[:, :3] @ powers) / (sos[:, 3:] @ powers)))


def _section(resonance: complex, pole: complex, rest_of_loop: complex) -> Floats:
    """A section that resonates, passes a constant unchanged, and gives the closed loop `pole`."""
    below = np.array([1, -2 * resonance.real, abs(resonance) ** 2])
    # above = below + (1 − 1/z)·(k0 + k1/z), and 1 + rest_of_loop·above/below = 0 at the pole.
    wanted = -(1 + 1 / rest_of_loop) * (below @ [1, 1 / pole, 1 / pole**2]) / (1 - 1 / pole)
    k1 = wanted.imag / (1 / pole).imag
    k0 = wanted.real - k1 * (1 / pole).real
    return np.concatenate([below + np.array([k0, k1 - k0, -k1]), below])


def _largest_pole(sos: Floats, gain: float, leak: float, delay: float) -> float:
    """The closed loop's largest pole, from the matrix that takes its state one frame on."""
    whole, fraction = int(delay), delay % 1
    state = np.eye(whole + 1 + 2 * len(sos))
    commands, memories = state[: whole + 1], state[whole + 1 :]
    x = (1 - fraction) * commands[whole - 1] + fraction * commands[whole]
    following = []
    for (b0, b1, b2, _, a1, a2), first, second in zip(
        sos, memories[::2], memories[1::2], strict=True
    ):
        out = b0 * x + first
        following += [b1 * x - a1 * out + second, b2 * x - a2 * out]
        x = out
    step = np.array([(1 - leak) * commands[0] - gain * x, *commands[:-1], *following])
    return float(abs(np.linalg.eigvals(step)).max())


def _check(name: str, value: float, low: float, high: float) -> None:
    if not low <= value <= high:
        raise InputError(f"{name} is {value}, but must be from {low:g} to {high:g}")


def vibration_filter(
    hertz: ArrayLike,
    *,
    rate: float,
    gain: float,
    delay: float,
    leak: float = 0.01,
    sensor_gain: float = 1,
    width: ArrayLike | None = None,
    depth: float = 20,
) -> Floats:
    """Sections for control.filter, as (lines, 6), that cut each line `depth` times more.

    `rate` is the frame rate in Hz, `gain` is loop_gain times gain, and `delay`, `leak` and
    `sensor_gain` are the loop's too. `width` is that of each cut in Hz, at half power: by default
    a fifth of the line's frequency, and at most 1% of the rate. A design that would make the loop
    unstable is refused.
    """
    lines = np.ravel(np.asarray(hertz, float))
    _check("rate", rate, 1e-9, 1e9)
    _check("gain", gain, 1e-9, 1e9)
    _check("sensor_gain", sensor_gain, 1e-4, 1e4)
    _check("delay", delay, 1, _LONGEST_DELAY)
    _check("leak", leak, 0, 1)
    _check("depth", depth, 1, 1e4)
    if not 0 < len(set(lines)) == len(lines) <= _MOST_LINES or not all(
        0 < line < rate / 2 for line in lines
    ):
        raise InputError(
            f"hertz must be 1 to {_MOST_LINES} different frequencies between 0 and {rate / 2:g}"
        )
    widths = np.ravel(np.asarray(np.minimum(lines / 5, rate / 100) if width is None else width))
    if len(widths) not in (1, len(lines)) or not all(0 < each < rate / 2 for each in widths):
        raise InputError(f"width must be between 0 and {rate / 2:g}, for all lines or for each")
    gain *= sensor_gain
    if _largest_pole(np.empty((0, 6)), gain, leak, delay) >= 1:
        raise InputError(f"the loop is unstable even without a filter; lower the gain of {gain:g}")

    turns, damping = np.exp(2j * math.pi * lines / rate), math.pi * widths / rate
    sharpness = np.full(len(lines), float(depth))  # of the resonance, over that of the cut
    plain = np.array([_integrator(z, gain, leak, delay) for z in turns])

    def cuts(sos: Floats) -> Floats:
        return np.asarray(abs((1 + plain * [_response(sos, z) for z in turns]) / (1 + plain)))

    sos = np.tile([1.0, 0, 0, 1, 0, 0], (len(lines), 1))
    for _ in range(_ROUNDS):
        for line, pole in enumerate(turns * np.exp(-damping)):
            others = _response(np.delete(sos, line, axis=0), pole)
            rest_of_loop = others * _integrator(pole, gain, leak, delay)
            resonance = turns[line] * np.exp(-damping[line] / sharpness[line])
            sos[line] = _section(resonance, pole, rest_of_loop)
        sharpness = np.clip(sharpness * depth / cuts(sos), depth / 4, depth * 4)

    sos = sos.astype(np.float32).astype(float)  # as the daemon will have it
    if not np.isfinite(sos).all() or _largest_pole(sos, gain, leak, delay) >= 1:
        raise InputError("this filter would make the loop unstable; try a smaller width or gain")
    for frequency, cut, (*_, a1, a2) in zip(lines, cuts(sos), sos, strict=True):
        if not abs(a1) < 1 + a2 < 2 or cut < depth / 2:
            raise InputError(
                f"the line at {frequency:g} Hz cannot be cut {depth:g} times; "
                "try another width or a smaller depth"
            )
    return sos
