"""Runs `aortc bench` for the scripts of this folder."""

import json
import subprocess
from pathlib import Path
from typing import Any


def bench(build: Path, *arguments: str | Path) -> dict[str, Any]:
    """Return the figures of the last trial, with those of the whole run and of the floor."""
    command = [build / "aortc", "bench", "--wait", "spin", "--json", *arguments]
    output = subprocess.run(command, stdout=subprocess.PIPE)
    if output.returncode:
        raise SystemExit(output.returncode)
    report = json.loads(output.stdout)[0]
    trial = report["trials"][-1]
    if "lost" in trial["devices"] or report["crowded"]:
        raise SystemExit(f"a device was lost, or cores are too few: {trial['devices']}")
    return {**trial, **trial["latency_us"], **report["floor"], **report}
