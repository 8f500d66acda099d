#!/usr/bin/env python3
"""Time what pseudo-open-loop control adds to a loop, and count the frames that new matrices cost.

PLAIN and TOMOGRAPHIC are settings files that differ only in control.modal_response. Each runs under
`aortc bench`. TOMOGRAPHIC then runs again, while its control matrix and modal response are both
loaded anew at intervals. Other options, such as --rate and --frames, go to `aortc bench`.
"""

import argparse
import json
import re
import subprocess
import tempfile
import time
from pathlib import Path


def start_bench(aortc: Path, config: Path, options: list[str]) -> subprocess.Popen[bytes]:
    command = [str(aortc), "bench", "--config", str(config), "--alone", "--wait", "spin", "--json"]
    return subprocess.Popen([*command, *options], stdout=subprocess.PIPE)


def report(what: str, bench: subprocess.Popen[bytes]) -> None:
    output, _ = bench.communicate()
    if bench.returncode:
        raise SystemExit(bench.returncode)
    result = json.loads(output)[0]
    trial = result["trials"][-1]
    times = ", ".join(f"{name} {value:.1f}" for name, value in trial["latency_us"].items())
    print(f"{what}: {times} µs; missed {trial['missed']} of {result['frames']}", flush=True)


def find_daemon_settings(bench: subprocess.Popen[bytes]) -> Path:
    """Wait until the benchmark has started its daemon, and return that daemon's settings file."""
    while bench.poll() is None:
        for child in Path(f"/proc/{bench.pid}/task/{bench.pid}/children").read_text().split():
            words = Path(f"/proc/{child}/cmdline").read_text().split("\0")
            if words[0].endswith("aortcd"):
                return Path(words[1])
        time.sleep(0.05)
    raise SystemExit("the benchmark ended before it started a daemon")


def rename_matrices(settings: str, folder: Path) -> str:
    """Name both matrices by links in `folder`, since the daemon uploads a file under a new name."""

    def link(match: re.Match[str]) -> str:
        path = folder / (match[1] + Path(match[2]).suffix)
        path.symlink_to(match[2])
        return f'{match[1]} = "{path}"'

    return re.sub(r'\b(matrix|modal_response) = "([^"]+)"', link, settings)


def keep_reloading(aortc: Path, bench: subprocess.Popen[bytes], seconds: float) -> int:
    """Return the number of reloads that the daemon took before the benchmark ended."""
    path = find_daemon_settings(bench)
    settings, reloads = path.read_text(), 0
    with tempfile.TemporaryDirectory() as links:
        while True:
            try:
                bench.wait(seconds)
                return reloads
            except subprocess.TimeoutExpired:
                pass
            if path.exists():
                path.write_text(rename_matrices(settings, Path(tempfile.mkdtemp(dir=links))))
                reloads += subprocess.run([aortc, "reload", path], check=False).returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("plain", type=Path)
    parser.add_argument("tomographic", type=Path)
    parser.add_argument("--build", type=Path, default=Path(__file__).parent.parent / "build")
    parser.add_argument("--every", type=float, default=10, help="seconds between new matrices")
    arguments, options = parser.parse_known_args()
    aortc = arguments.build / "aortc"
    report("plain", start_bench(aortc, arguments.plain, options))
    report("with the modal response", start_bench(aortc, arguments.tomographic, options))
    bench = start_bench(aortc, arguments.tomographic, options)
    report(f"with {keep_reloading(aortc, bench, arguments.every)} new pairs of matrices", bench)


if __name__ == "__main__":
    main()
