"""Fits von Kármán turbulence to the variances of a wavefront's low orders."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from aortc._blocks import map_rows, sum_of_squares
from aortc._library import InputError

Floats = NDArray[np.float64]

REFERENCE_WAVELENGTH = 500e-9
_OUTER_SCALES = np.geomspace(10, 100, 11)  # m
_USUAL_OUTER_SCALE = 25.0
_HIGHEST_ORDER = 12
_CAPTURED = 0.9  # the share of an order that the loop's modes must be able to make


@dataclass(frozen=True)
class TurbulenceFit:
    """Variances are those of a mode of each radial order, in nm² of wavefront."""

    r0: float
    outer_scale: float
    orders: NDArray[np.int_]
    measured: Floats
    fitted: Floats


def _structure_function(distance: Floats, outer_scale: float) -> Floats:
    """The structure function of the phase, in rad², for an r0 of 1 m."""
    from scipy.special import kv

    x = 2 * np.pi * np.maximum(distance, 1e-9) / outer_scale
    correlation = 2 ** (1 / 6) / math.gamma(5 / 6) * x ** (5 / 6) * kv(5 / 6, x)
    return np.asarray(0.17166 * outer_scale ** (5 / 3) * (1 - correlation))


def _polynomials(pupil: NDArray[np.bool_], highest: int) -> tuple[Floats, NDArray[np.int_]]:
    """Polynomials as columns, orthonormal over the pupil's points, and their radial orders."""
    y, x = (2 * (place - place.min()) / np.ptp(place) - 1 for place in np.nonzero(pupil))
    across, along = (np.polynomial.legendre.legvander(place, highest) for place in (x, y))
    powers = [(order, i) for order in range(highest + 1) for i in range(order + 1)]
    columns = np.transpose([across[:, i] * along[:, order - i] for order, i in powers])
    return np.linalg.qr(columns)[0], np.array([order for order, _ in powers])


def _expected_variances(
    shapes: Floats, pupil: NDArray[np.bool_], pitch: float, outer_scales: Floats
) -> Floats:
    """For each outer scale, the variance of the phase's product with each shape, at r0 = 1 m."""
    images = np.zeros((shapes.shape[1], *pupil.shape))
    images[:, pupil] = shapes.T
    size = [2 * side for side in pupil.shape]
    overlaps = np.fft.irfft2(abs(np.fft.rfft2(images, size)) ** 2, size).reshape(len(images), -1)
    rows, columns = (np.fft.fftfreq(side, 1 / side) for side in size)
    distance = pitch * np.hypot(rows[:, None], columns).ravel()
    # For a shape without piston, the variance follows from the structure function alone.
    return np.array([-0.5 * overlaps @ _structure_function(distance, at) for at in outer_scales])


def white_noise(series: Floats, frames: NDArray[np.int64]) -> Floats:
    """Each column's variance that is not shared with the next frames. 0 if frames were skipped."""
    pairs = {lag: frames[lag:] - frames[:-lag] == lag for lag in (1, 2)}
    if not all(each.any() for each in pairs.values()):
        return np.zeros(series.shape[1])

    def half_mean_square(lag: int) -> Floats:
        later, earlier, kept = series[lag:], series[:-lag], pairs[lag]
        sums = map_rows(lambda at: sum_of_squares((later[at] - earlier[at])[kept[at]]), later)
        return np.asarray(np.sum(sums, axis=0) / kept.sum() / 2)

    halves = [half_mean_square(lag) for lag in pairs]
    # Over so short a time, the change of a mode's turbulence grows in proportion to the lag.
    return np.asarray(np.maximum((4 * halves[0] - halves[1]) / 3, 0))


def fit_turbulence(
    modes: Floats,
    frames: NDArray[np.int64],
    wavefronts: Floats,
    orthonormal: Floats,
    pupil: NDArray[np.bool_],
    pitch: float,
) -> TurbulenceFit:
    """`wavefronts` is (modes, the pupil's points), in metres and without piston.

    Each column of `orthonormal` mixes them into one of an orthonormal set of the same span.
    Tip and tilt are left out, since vibration and guiding move them. So are the upper orders that
    the loop has, which aliasing disturbs.
    """
    orders_spanned = (math.isqrt(8 * orthonormal.shape[1] + 9) - 3) // 2
    highest = min(max(math.ceil(0.6 * orders_spanned), 2), _HIGHEST_ORDER)
    if min(np.ptp(place) for place in np.nonzero(pupil)) < highest:
        raise InputError("r0 needs a mirror with more actuators across it")
    polynomials, order_of = _polynomials(pupil, highest)
    shapes = wavefronts.T @ (orthonormal @ (orthonormal.T @ (wavefronts @ polynomials)))
    captured = np.sum(shapes**2, axis=0)
    orders = np.array(
        [n for n in range(2, highest + 1) if captured[order_of == n].mean() >= _CAPTURED]
    )
    if not len(orders):
        raise InputError("r0 needs modes that can make focus and astigmatism, or higher orders")
    mean_of_order = (order_of == orders[:, None]) / (orders[:, None] + 1) / pupil.sum()

    series = (modes @ (wavefronts @ shapes).astype(modes.dtype)).astype(float)
    measured = mean_of_order @ (series.var(axis=0) - white_noise(series, frames))
    if not (measured > 0).all():
        raise InputError("r0 cannot be told: the disturbance does not stand out from its noise")
    scales = _OUTER_SCALES if len(orders) > 2 else np.array([_USUAL_OUTER_SCALE])
    metres_per_radian = REFERENCE_WAVELENGTH / (2 * np.pi)
    theory = _expected_variances(shapes, pupil, pitch, scales) @ mean_of_order.T
    ratios = np.log(measured / (theory * metres_per_radian**2))
    # A higher order has more modes, and they change faster, so its variance is better known.
    weights = (orders + 1.0) ** 2
    strengths = np.average(ratios, axis=1, weights=weights)
    misfits = ratios - strengths[:, None]
    best = int(np.argmin(misfits**2 @ weights))
    fitted = measured * np.exp(-misfits[best])
    r0 = math.exp(-3 / 5 * strengths[best])
    return TurbulenceFit(r0, float(scales[best]), orders, 1e18 * measured, 1e18 * fitted)


def fitting_variance(modes: int, diameter: float, r0: float) -> float:
    """Noll's (1976) residual after so many modes and piston, in m² of wavefront."""
    phase = 0.2944 * (modes + 1) ** (-math.sqrt(3) / 2) * (diameter / r0) ** (5 / 3)
    return float(phase * (REFERENCE_WAVELENGTH / (2 * np.pi)) ** 2)
