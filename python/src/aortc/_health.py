"""Whether a recorded loop was working: why it opened, and how much of its command was cut."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from aortc._blocks import map_rows
from aortc._instrument import mirrors
from aortc.telemetry import Telemetry

Floats = NDArray[np.float64]

# By their codes in the column REASON.
OPEN_REASONS = {
    2: "command",
    3: "low flux",
    4: "lost input",
    5: "input of another shape",
    6: "rejected frames",
    7: "saturation",
    8: "lost output",
    9: "lost device",
    10: "another writer",
    11: "frozen camera",
    12: "sensors out of step",
    13: "runaway (worse)",
    14: "runaway (ringing)",
    15: "runaway (no response)",
    16: "runaway (growth)",
    17: "runaway (frozen)",
}
_OUT_OF_CONTROL = (7, 11, 13, 14, 15, 16, 17)
_HELD_VERDICTS = (7, 8)
RAILED_SHARE = 0.25  # of the actuators or modes, at their limits in one frame
_MOST_BAD_FRAMES = 0.05
_ROWS_SAMPLED = 500


def count_frames(telemetry: Telemetry) -> dict[str, int]:
    held = int(np.count_nonzero(np.isin(telemetry["verdict"], _HELD_VERDICTS)))
    return {
        "frames": len(telemetry["frame"]),
        "closed": int(np.count_nonzero(telemetry["closed"])),
        "missed": int(telemetry["missed"].sum()),
        "rejected": int(np.count_nonzero(telemetry["verdict"])) - held,
        "held": held,
    }


def opens(telemetry: Telemetry, was_closed: bool = False) -> list[tuple[int, int]]:
    """The row and the reason of each opening. `was_closed` is of the loop before the first row."""
    closed = telemetry["closed"] == 1
    reason = telemetry.get("reason", np.where(closed, 0, 2))
    rows = np.flatnonzero((reason != 0) & (closed | np.r_[was_closed, reason[:-1] == 0]))
    return list(zip(rows.tolist(), reason[rows].tolist(), strict=True))


def _share_at_limits(values: NDArray[Any], low: NDArray[Any], high: NDArray[Any]) -> Floats:
    """Of each row. Elements whose limits are equal are switched off, and do not count."""
    low, high = (np.asarray(limit, np.float32) for limit in np.broadcast_arrays(low, high))
    free = np.broadcast_to(low < high, (len(low), values.shape[1]))
    counts = np.broadcast_to(free.sum(axis=1).clip(1), len(values))
    # No value compares with NaN.
    low, high = (np.broadcast_to(np.where(free, at, np.nan), values.shape) for at in (low, high))

    def share(rows: slice) -> Floats:
        cut = (values[rows] <= low[rows]) | (values[rows] >= high[rows])
        shares = np.count_nonzero(cut, axis=1) / counts[rows] if cut.any() else 0.0
        return np.where(np.isnan(values[rows, 0]), np.nan, shares)

    return np.concatenate(map_rows(share, values))


def clipped_shares(telemetry: Telemetry, *, slow: bool = True) -> dict[str, Floats]:
    """For the modes and each mirror, the share at a limit in each row, or NaN with no command."""
    settings, rows, shares = telemetry.settings(), len(telemetry["frame"]), {}

    def per_row(key: str, default: float) -> NDArray[Any]:
        """A single row if the setting never changed."""
        values = telemetry.setting(key, default)
        return values.reshape(rows, -1) if values.strides[0] else values[:1].reshape(1, -1)

    if "control" in telemetry and "control.limit" in settings:
        limit = per_row("control.limit", np.inf) * per_row("control.loop_limit", 1)
        commands = telemetry["control"].reshape(rows, -1)
        shares["modes"] = _share_at_limits(commands, -limit, limit)
    for mirror in mirrors(settings):
        sent = mirror.commands(telemetry) if slow or not mirror.is_slow else None
        if sent is None or not (moved := mirror.moved.ravel()).any():
            continue
        sent = sent.reshape(rows, -1)
        if mirror.columns + "project" not in telemetry:
            sent = sent + per_row(mirror.keys + "offset", 0)
        low, high = per_row(mirror.keys + "min", -np.inf), per_row(mirror.keys + "max", np.inf)
        low, high = (np.where(moved, limit, 0) for limit in (low, high))
        shares[mirror.name] = _share_at_limits(sent, low, high)
    return shares


def doubt(telemetry: Telemetry) -> str | None:
    """Why the closed frames cannot be taken at their word, if they cannot.

    A sensor understates a large error, so a loop that is out of control can measure a small one.
    """
    closed = np.flatnonzero(telemetry["closed"] == 1)
    if not len(closed):
        return None
    for row, reason in opens(telemetry):
        if reason in _OUT_OF_CONTROL:
            return f"it opened for {OPEN_REASONS[reason]} at frame {telemetry['frame'][row]}"
    idle = np.mean(telemetry["verdict"][closed] != 0) if "verdict" in telemetry else 0
    if idle > _MOST_BAD_FRAMES:
        return f"it held or rejected {idle:.0%} of its frames"
    sample = telemetry.select(closed[:: -(-len(closed) // _ROWS_SAMPLED)])
    for name, shares in clipped_shares(sample, slow=False).items():
        if (railed := np.mean(shares >= RAILED_SHARE)) > _MOST_BAD_FRAMES:
            return f"{name} stood at the limits in {railed:.0%} of its frames"
    return None
