"""The work of `aortc report`, which parses the command line and then calls main()."""

from __future__ import annotations

import json
import signal
import sys
import warnings
from pathlib import Path

from aortc._library import Error, InputError
from aortc._whole_file import whole_file
from aortc.night import Night

_ENDINGS = (".png", ".pdf", ".svg")


def _moment(text: str) -> float | str | None:
    try:
        return float(text)
    except ValueError:
        return text or None


def _modes(text: str) -> list[int] | None:
    try:
        return [int(word) for word in text.split(",")] if text else None
    except ValueError:
        raise InputError(f"--modes takes numbers, as in 0,1,20, and not {text!r}") from None


def _show_progress(share: float) -> None:
    print(f"\rreading: {share:.0%}", end="\r\033[K" if share >= 1 else "", file=sys.stderr)


def _report(recording: str, out: Path, start: str, end: str, modes: str, as_json: bool) -> None:
    chosen = _modes(modes)
    if out.suffix.lower() not in _ENDINGS:
        raise InputError(f"{out} must end in one of {', '.join(_ENDINGS)}")
    for path in (Path(recording), out.parent):
        if not path.exists():
            raise InputError(f"{path} does not exist")
    with whole_file(out) as draft:
        progress = _show_progress if sys.stderr.isatty() else None
        night = Night(recording, start=_moment(start), end=_moment(end), progress=progress)
        night.plot(chosen).savefig(draft)
    summary = night.summary()
    counts = f"opens: {len(summary['opens'])}, changes of matrix: {len(summary['changes'])}"
    print(json.dumps(summary) if as_json else f"wrote {out}; frames: {summary['frames']}, {counts}")


def main(recording: str, out: str, start: str, end: str, modes: str, as_json: str) -> int:
    """An option that was not given is empty. Returns the exit status."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    warnings.formatwarning = lambda message, *_, **__: f"aortc report: warning: {message}\n"
    try:
        _report(recording, Path(out), start, end, modes, bool(as_json))
    except (Error, OSError, KeyboardInterrupt) as error:
        print(f"aortc report: {str(error) or 'interrupted'}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    return 0
