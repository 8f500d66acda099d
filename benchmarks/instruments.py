#!/usr/bin/env python3
"""Time the instruments of `aortc bench`, and print a table in Markdown.

"card" compares aortc, on whole frames and in 16 slices, with the PyTorch graph of torch_chain.py.
The baselines load and compile side by side, but only one thing is timed at once.
"cpu" compares the time from pixels to modes on CPU threads with that of another build.
"""

import argparse
import contextlib
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from bench_command import bench

NAMES = ["planet-sh", "planet-pyramid", "planet-predictor", "solar", "lasers-8m", "lasers-elt"]


@contextlib.contextmanager
def saved(build: Path, names: list[str], *options: str) -> Iterator[Path]:
    """Yield a folder that has a folder of settings, arrays and frames for each instrument."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:

        def save(name: str) -> None:
            command = [str(build / "aortc"), "bench", name, "--save", f"{folder}/{name}"]
            subprocess.run([*command, *options], check=True)

        with ThreadPoolExecutor() as pool:
            list(pool.map(save, names))
        yield Path(folder)


def time_baselines(arguments: argparse.Namespace) -> dict[str, Any]:
    command = [sys.executable, str(Path(__file__).with_name("torch_chain.py")), "--wait"]
    command += ["--frames", arguments.frames] + ["--no-compile"] * arguments.no_compile
    with saved(arguments.build, arguments.names) as folder, contextlib.ExitStack() as stack:
        processes = {}
        for name in arguments.names:
            processes[name] = stack.enter_context(
                subprocess.Popen(
                    [*command, folder / name], stdin=subprocess.PIPE, stdout=subprocess.PIPE
                )
            )
            stack.callback(processes[name].kill)
        for name, process in processes.items():
            if not process.stdout or not process.stdout.readline():
                raise SystemExit(f"the baseline of {name} did not get ready")
        results = {}
        for name, process in processes.items():
            output = process.communicate(b"\n")[0]
            if process.returncode:
                raise SystemExit(f"the baseline of {name} failed")
            results[name] = json.loads(output)
            print(name, results[name], file=sys.stderr, flush=True)
        return results


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_heading(*cells: str) -> None:
    print_row(*cells)
    print("|---" * len(cells) + "|")


def time_card(arguments: argparse.Namespace, options: list[str]) -> None:
    baselines = time_baselines(arguments)
    figures = ("p99", "Missed", "Times faster")
    print_heading("Instrument", "Rate", "PyTorch", "Whole", *figures, "In 16 slices", *figures)
    for name, baseline in baselines.items():
        cells: list[object] = []
        for slices in ("1", "16"):
            how = ["--alone", "--slices", slices, "--frames", arguments.frames, *options]
            ours = bench(arguments.build, name, *how)
            slow = ours["played_hz"] < 0.98 * ours["rate_hz"]
            cells += [
                f"{ours['p50']:.1f}" + f" at only {ours['played_hz']:.0f} Hz" * slow,
                f"{ours['p99']:.1f}",
                ours["missed"],
                f"{baseline['p50'] / ours['p50']:.2f}",
            ]
        print_row(f"`{name}`", f"{ours['rate_hz']:.0f}", f"{baseline['p50']:.1f}", *cells)
    print(
        f"\nMedians in µs, of {arguments.frames} frames on {ours['card']} and "
        f"{ours['processor']}, against PyTorch {baseline['torch']}."
    )


def time_cpu(arguments: argparse.Namespace, options: list[str]) -> None:
    options = ["--devices", ",".join(["cpu"] * arguments.threads), "--alone", *options]
    print_heading("Instrument", "This build", str(arguments.against), "Times faster")
    with saved(arguments.build, arguments.names, "--to-modes") as folder:
        for name in arguments.names:
            how = ["--config", folder / name / "loop.cfg", "--frames", arguments.frames, *options]
            ours, other = (bench(build, *how) for build in (arguments.build, arguments.against))
            ratio = other["p50"] / ours["p50"]
            print_row(f"`{name}`", f"{ours['p50']:.1f}", f"{other['p50']:.1f}", f"{ratio:.2f}")
    print(f"\nMedians in µs, on {arguments.threads} threads of {ours['processor']}.")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Other options go to aortc bench.", allow_abbrev=False
    )
    parser.add_argument("what", choices=["card", "cpu"])
    parser.add_argument("--only", dest="names", nargs="+", choices=NAMES, default=NAMES)
    parser.add_argument("--build", type=Path, default="build", help="its folder [%(default)s]")
    parser.add_argument("--frames", help="for each figure [10000 on a card, or 100]")
    parser.add_argument("--no-compile", action="store_true", help="card: without torch.compile")
    parser.add_argument("--against", type=Path, help="cpu: the other build's folder")
    parser.add_argument("--threads", type=int, default=12, help="cpu: how many [%(default)s]")
    arguments, options = parser.parse_known_args()
    if arguments.what == "cpu" and not arguments.against:
        parser.error("cpu needs --against")
    arguments.frames = arguments.frames or ("10000" if arguments.what == "card" else "100")
    (time_card if arguments.what == "card" else time_cpu)(arguments, options)


if __name__ == "__main__":
    main()
