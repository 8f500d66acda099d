#!/usr/bin/env python3
"""Time an instrument's whole chain as one PyTorch CUDA graph, and print the result as JSON.

FOLDER is what `aortc bench INSTRUMENT --save FOLDER` writes. The graph uploads the raw pixels,
calibrates them, measures the slopes by aortc's method, multiplies, runs the control law with its
predictor, makes the mirror's command within its limits and downloads that. A frame is timed from
the launch until the graph has finished. Frames run back to back from pinned memory that no core
has just written, and no stream or other process is involved, all of which favours this baseline.

Each variant is checked against float64, and the fastest is timed. The variants are with and
without torch.compile, and with the cameras in one batch or each overlapping the next one's upload.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import re
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray

Array = NDArray[Any]
Tensor: TypeAlias = torch.Tensor
Event: TypeAlias = torch.cuda.Event
# A few ties for the last of the brightest pixels, settled the other way, cost up to 1e-3.
TOLERANCE = 2e-3


class Instrument:
    """The saved settings and arrays. All cameras have the same geometry and method."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.values: dict[str, list[str]] = {}
        for key, value in re.findall(r'(\w+) = "?([^";{]+)"?;', (folder / "loop.cfg").read_text()):
            self.values.setdefault(key, []).append(value)
        self.values["frames"] = [name.replace("dark", "frames") for name in self.values["dark"]]
        self.cameras = len(self.values["dark"])

    def number(self, key: str) -> float:
        return float(self.values.get(key, ["0"])[0])

    def array(self, key: str, index: int = 0) -> Array:
        name = self.values[key][index] if key in self.values else f"{key}.npy"
        return np.asarray(np.load(self.folder / name, mmap_mode="c"))

    def stack(self, key: str, cameras: range) -> Array:
        return np.stack([self.array(key, camera) for camera in cameras])


def put(array: Array, device: str) -> Tensor:
    return torch.as_tensor(np.ascontiguousarray(array), dtype=torch.float32).to(device)


def pyramid(raw: Tensor, dark: Tensor, reference: Tensor) -> Tensor:
    pixels = raw.view(torch.uint16).flatten(1).float() - dark
    return torch.addcdiv(reference, pixels, pixels.sum(1, keepdim=True)).flatten()


def cut_windows(raw: Tensor, places: Tensor, dark: Tensor, flat: Tensor) -> Tensor:
    """Calibrate the valid windows alone, as (cameras, windows, pixels)."""
    return (raw.flatten(1)[:, places].view(torch.uint16).float() - dark) * flat


def gravity(pixels: Tensor, levers: Tensor, threshold: float, brightest: int) -> Tensor:
    """`levers` holds the weights times x, times y, and as they are."""
    if brightest and not torch.compiler.is_compiling():
        values, places = pixels.topk(brightest, sorted=False)
        moments = (values.relu() * levers[:, places]).sum(-1).transpose(0, 1)
    else:
        counted = torch.threshold(pixels, threshold, 0)
        if brightest:  # the compiler fuses a short sort, but not topk
            counted = counted * (pixels >= pixels.sort().values[..., -brightest, None])
        moments = (counted[:, None] * levers[:, None]).sum(-1)
    return torch.where(moments[:, 2:] > 0, moments[:, :2] / moments[:, 2:], 0).flatten()


def correlation_tables(template: Array, reach: int) -> tuple[Array, Array, Array]:
    """Give the shifts, their overlaps, and nine mean-free unit templates on each overlap."""
    size = len(template)
    y, x = np.mgrid[:size, :size]
    shifts = [(dx, dy) for dy in range(-reach, reach + 1) for dx in range(-reach, reach + 1)]
    overlaps = np.zeros((len(shifts), size, size))
    patterns = np.zeros((len(shifts), 9, size, size))
    least = 1e-3 * template.var() * template.size
    for i, (dx, dy) in enumerate(shifts):
        inside = (x >= dx) & (x - dx < size) & (y >= dy) & (y - dy < size)
        overlaps[i] = inside
        for near in range(9):
            rows, columns = y - dy - (near // 3 - 1), x - dx - (near % 3 - 1)
            part = template[rows.clip(0, size - 1), columns.clip(0, size - 1)][inside]
            part = part - part.mean()
            patterns[i, near][inside] = part / np.sqrt(max(part @ part, least))
    area = size * size
    return np.array(shifts), overlaps.reshape(-1, area).T, patterns.reshape(-1, area).T


def correlate(pixels: Tensor, shifts: Tensor, areas: Tensor, tables: Tensor) -> Tensor:
    """`tables` has the overlaps and then the templates, so one product gives every match."""
    count = len(shifts)
    counted = pixels[0].relu()
    u = counted - counted.mean(1, keepdim=True)
    products, squares = u @ tables, (u * u) @ tables[:, :count]
    sums, matches = products[:, :count], products[:, count:].unflatten(1, (count, 9))
    explained = matches[:, :, 4].relu().square()
    left = (squares - sums * sums / areas - explained).relu() + squares[:, count // 2, None] / 32
    score, best = (explained * areas / left).max(1)
    near = matches.gather(1, best[:, None, None].expand(-1, 1, 9))[:, 0].T
    c = -1 / ((near / near[4]).clamp(min=-0.5) + 1.5)
    slope = torch.stack([c[5] - c[3], c[7] - c[1]]) / 2
    bend = 2 * c[4] - torch.stack([c[5] + c[3], c[7] + c[1]])
    cross = (c[6] + c[2] - c[8] - c[0]) / 4
    determinant = bend[0] * bend[1] - cross * cross
    step = torch.where(
        (bend[0] > 0) & (determinant > 0),
        (bend.flip(0) * slope - cross * slope.flip(0)) / determinant,
        torch.where(bend > 0, slope / bend, 0),
    )
    return torch.where(score > 0, shifts[best].T + step.clamp(-1, 1), 0).flatten()


def sense_gravity(raw: Tensor, windows: tuple[Tensor, ...], *how: Tensor) -> Tensor:
    return gravity(cut_windows(raw, *windows), *how)


def sense_correlation(raw: Tensor, windows: tuple[Tensor, ...], *how: Tensor) -> Tensor:
    return correlate(cut_windows(raw, *windows), *how)


def sensor_of(
    instrument: Instrument, cameras: range, device: str
) -> tuple[Callable[..., Tensor], tuple[Any, ...]]:
    """Give the function from raw pixels to the matrix's input, and its other arguments."""
    dark = instrument.stack("dark", cameras).reshape(len(cameras), -1)
    if "grid" not in instrument.values:
        reference = instrument.stack("reference", cameras).reshape(dark.shape)
        return pyramid, (put(dark, device), put(-reference, device))
    grid, size = int(instrument.number("grid")), int(instrument.number("size"))
    rows, columns = np.nonzero(instrument.array("valid"))
    places = np.arange(dark.shape[1]).reshape(grid, size, grid, size)[rows, :, columns]
    places = places.reshape(len(rows), -1)
    flat = instrument.stack("flat", cameras).reshape(dark.shape)
    windows = (
        torch.as_tensor(places, dtype=torch.int32).to(device),
        put(dark[:, places], device),
        put(flat[:, places], device),
    )
    if "template" in instrument.values:
        template = instrument.array("template").astype(np.float64)
        shifts, overlaps, patterns = correlation_tables(
            template, int(instrument.number("max_shift"))
        )
        tables = (shifts, overlaps.sum(0), np.hstack([overlaps, patterns]))
        return sense_correlation, (windows, *(put(table, device) for table in tables))
    y, x = np.mgrid[:size, :size] - (size - 1) / 2
    weights = instrument.array("weights") if "weights" in instrument.values else 1
    levers = put((np.stack([x, y, np.ones_like(x)]) * weights).reshape(3, -1), device)
    threshold, brightest = instrument.number("threshold"), int(instrument.number("brightest"))
    return sense_gravity, (windows, levers, threshold, brightest)


def integrate(state: Tensor, modes: Tensor, gain: float, leak: float) -> None:
    state.mul_(1 - leak).sub_(modes, alpha=gain)


def limit(mirror: Tensor, wanted: Tensor, low: float, high: float, step: float) -> None:
    mirror.add_((wanted.clamp(low, high) - mirror).clamp(-step, step))


def time_graph(work: Callable[[], object], frames: int) -> Array:
    """Capture `work` as one graph, and give the µs from each launch until it has finished."""
    graph = torch.cuda.CUDAGraph()
    stream = torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        work()
        with torch.cuda.graph(graph, stream=stream):
            work()
        times = np.empty(frames + 20)
        for i in range(len(times)):
            start = time.perf_counter_ns()
            graph.replay()
            stream.synchronize()
            times[i] = time.perf_counter_ns() - start
    return times[20:] / 1000


class Chain:
    """One variant of the chain. `step` takes `camera` to `command`, which are both on the host."""

    def __init__(self, instrument: Instrument, device: str, compiled: bool, batch: int) -> None:
        def prepared(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
            return function if not compiled else torch.compile(function, dynamic=False)

        self.name = ("compiled" if compiled else "eager") + (
            ", overlapped" if batch < instrument.cameras else ""
        )
        self.on_card = device != "cpu"
        self.side = torch.cuda.Stream() if self.on_card else None
        shape = (instrument.cameras, *instrument.array("dark").shape)
        self.camera = torch.zeros(shape, dtype=torch.int16, pin_memory=self.on_card)
        self.raw = self.camera.to(device, copy=True)
        self.batches = [slice(first, first + batch) for first in range(0, shape[0], batch)]
        sensors = [sensor_of(instrument, range(shape[0])[b], device) for b in self.batches]
        self.sense = prepared(sensors[0][0])
        self.sensors = [arguments for _, arguments in sensors]
        self.integrate, self.limit = prepared(integrate), prepared(limit)
        self.law = [instrument.number(key) for key in ("gain", "leak")]
        self.limits = [instrument.number(key) for key in ("min", "max", "max_step")]

        matrix, shapes = (
            torch.from_numpy(instrument.array(k)).to(device) for k in ("matrix", "modes")
        )
        modes = len(matrix)
        self.matrices = [part.contiguous() for part in matrix.chunk(len(self.batches), 1)]
        self.matrices.append(shapes.flatten(1).T)
        self.predicts = "predictor" in instrument.values
        older = 0
        if self.predicts:
            predictor = put(-instrument.array("predictor"), device)
            self.matrices += [predictor[:, :modes].contiguous(), predictor[:, modes:].contiguous()]
            older = predictor.shape[1] - modes
        self.state = torch.zeros(modes, device=device)
        self.history = torch.zeros(older, device=device)
        self.sent = torch.zeros(int(instrument.number("delay")) * modes, device=device)
        self.mirror = torch.zeros(shapes[0].numel(), device=device)
        self.command = torch.zeros(len(self.mirror), pin_memory=self.on_card)
        self.inputs: list[Tensor] = []
        self.modes = self.state

    def choose_layouts(self) -> None:
        """Keep each matrix by rows or by columns, whichever cuBLAS multiplies faster."""

        def cost(matrix: Tensor) -> float:
            x = matrix.new_ones(matrix.shape[1])
            return float(np.median(time_graph(lambda: matrix @ x, 20)))

        self.matrices = [min(m.contiguous(), m.T.contiguous().T, key=cost) for m in self.matrices]

    @contextlib.contextmanager
    def aside(self) -> Iterator[None]:
        """Run a branch of the graph beside the main one, which may later wait for its events."""
        if self.side:
            self.side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.side):
            yield

    def mark(self) -> Event | None:
        return torch.cuda.current_stream().record_event() if self.on_card else None

    def wait_for(self, event: Event | None) -> None:
        if event is not None:
            torch.cuda.current_stream().wait_event(event)

    def upload(self) -> list[Event | None]:
        """Give an event for each batch. The first is needed at once, so it stays in line."""
        first, *others = self.batches
        self.raw[first].copy_(self.camera[first], non_blocking=True)
        events = [None]
        for batch in others:
            with self.aside():
                self.raw[batch].copy_(self.camera[batch], non_blocking=True)
                events.append(self.mark())
        return events

    def step(self) -> None:
        if self.predicts:  # the older lags do not need this frame
            with self.aside():
                prediction = self.matrices[-1] @ self.history
                predicted = self.mark()
        self.inputs = []
        for i, uploaded in enumerate(self.upload()):
            self.wait_for(uploaded)
            x = self.sense(self.raw[self.batches[i]], *self.sensors[i])
            self.modes = self.modes.addmv_(self.matrices[i], x) if i else self.matrices[i] @ x
            self.inputs.append(x)
        if self.predicts:  # the default mix of 1 leaves the integrator no part in the command
            count = len(self.modes)
            open_loop = self.modes - self.sent[-count:]
            self.wait_for(predicted)
            command = prediction.addmv_(self.matrices[-2], open_loop)
            with self.aside():
                self.history.copy_(torch.cat([open_loop, self.history[:-count]]))
                self.sent.copy_(torch.cat([command, self.sent[:-count]]))
                remembered = self.mark()
        else:
            self.integrate(self.state, self.modes, *self.law)
            command = self.state
        self.limit(self.mirror, self.matrices[len(self.batches)] @ command, *self.limits)
        self.command.copy_(self.mirror, non_blocking=True)
        if self.predicts:
            self.wait_for(remembered)


def exact_commands(instrument: Instrument, frames: int) -> Array:
    """Give the mirror's commands in float64, from rest. These frames never reach its limits."""
    measured = instrument.array("exact_modes")
    count, delay = measured.shape[1], int(instrument.number("delay"))
    sent = [np.zeros(count)] * delay
    predicts = "predictor" in instrument.values
    predictor = instrument.array("predictor").astype(np.float64) if predicts else np.zeros((0, 0))
    history = np.zeros(predictor.shape[1])
    for frame in range(frames):
        y = measured[frame % len(measured)]
        if predicts:
            history = np.concatenate([y - sent[-delay], history[:-count]])
            sent.append(-predictor @ history)
        else:
            sent.append((1 - instrument.number("leak")) * sent[-1] - instrument.number("gain") * y)
    shapes = instrument.array("modes").reshape(count, -1).astype(np.float64)
    return np.asarray(np.array(sent[delay:]) @ shapes)


def worst_error(chain: Chain, instrument: Instrument, commands: Array) -> float:
    """Play frames from rest, and compare the slopes, the modes and the mirror with float64."""
    frames = torch.from_numpy(instrument.stack("frames", range(instrument.cameras)).view(np.int16))
    inputs, modes = instrument.array("exact_inputs"), instrument.array("exact_modes")
    errors = []
    for i, command in enumerate(commands):
        chain.camera.copy_(frames[:, i % len(modes)])
        chain.step()
        if chain.on_card:
            torch.cuda.synchronize()
        outputs = (torch.cat(chain.inputs), chain.modes, chain.command)
        answers = (inputs[i % len(modes)], modes[i % len(modes)], command)
        for output, exact in zip(outputs, answers, strict=True):
            errors.append(np.linalg.norm(output.cpu().numpy() - exact) / np.linalg.norm(exact))
    return float(np.max(errors))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--frames", type=int, default=10000, help="to time [%(default)s]")
    parser.add_argument("--check", action="store_true", help="only check the results, on the CPU")
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile")
    parser.add_argument("--wait", action="store_true", help="print 'ready', and time after a line")
    arguments = parser.parse_args()
    instrument = Instrument(arguments.folder)
    chains = [
        Chain(instrument, "cpu" if arguments.check else "cuda", compiled, batch)
        for compiled in ([False] if arguments.no_compile else [False, True])
        for batch in sorted({1, instrument.cameras})
    ]
    commands = exact_commands(instrument, 14)
    errors = {chain.name: worst_error(chain, instrument, commands) for chain in chains}
    if not all(error < TOLERANCE for error in errors.values()):
        raise SystemExit(f"the baseline's results are wrong: {errors}")
    if arguments.check:
        print(json.dumps({"errors": errors}))
        return
    if arguments.wait:
        print("ready", flush=True)
        sys.stdin.readline()
    medians = {}
    for chain in chains:
        chain.choose_layouts()
        medians[chain.name] = float(np.median(time_graph(chain.step, 100)))
    best = min(chains, key=lambda chain: medians[chain.name])
    p50, p99 = np.percentile(time_graph(best.step, arguments.frames), [50, 99])
    report = {"p50": p50, "p99": p99, "variant": best.name, "medians": medians, "errors": errors}
    print(json.dumps({**report, "torch": torch.__version__, "card": torch.cuda.get_device_name()}))


if __name__ == "__main__":
    main()
