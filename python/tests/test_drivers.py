"""The drivers as processes, with the test as camera and mirror on loopback ports of its own."""

import contextlib
import itertools
import json
import re
import socket
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from conftest import MATRIX, Bench, relative_error, wait_until

import aortc

SOURCE = Path(__file__).resolve().parents[2]
CAMERA = "camera udp camera --shape 5x4 --type float32"


@pytest.fixture
def start():
    """Starts `aortc WORDS`, and waits for a line of its log. All must end well."""
    started = []

    def start(words, ready):
        log = Path(f"log{len(started)}")
        with log.open("w") as file:
            process = subprocess.Popen(["aortc", *words.split()], stderr=file)
        started.append(process)
        process.log = log.read_text
        wait_until(lambda: re.search(ready, process.log()) or process.poll() is not None)
        assert re.search(ready, process.log()), process.log()
        return process

    yield start
    running = [process for process in started if process.returncode is None]
    for process in running:
        process.terminate()
    assert [process.wait(30) for process in running] == [0] * len(running)


@pytest.fixture
def bound():
    with contextlib.ExitStack() as stack:

        def bound(host="127.0.0.1"):
            end = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
            end.bind((host, 0))
            end.settimeout(30)
            return end

        yield bound


def listening_port(process):
    return int(re.search(r"listening on 127.0.0.1:(\d+)", process.log())[1])


def start_camera(start, options="", port=0):
    process = start(f"{CAMERA} --listen 127.0.0.1:{port} {options}", r"listening on .*\n")
    return process, listening_port(process)


def start_mirror(start, end, options="", ready="sending|waiting"):
    return start(f"mirror udp command --to 127.0.0.1:{end.getsockname()[1]} {options}", ready)


def frame_of(number):
    return np.random.default_rng(number).standard_normal((4, 5)).astype("<f4")


def send(end, port, number, packets=(0, 1, 2)):
    for index in packets:
        pixels = frame_of(number).tobytes()[32 * index :][:32]
        end.sendto(struct.pack("<QI", number, index) + pixels, ("127.0.0.1", port))


def receive(end):
    packet = end.recv(65536)
    return int.from_bytes(packet[:8], "little"), np.frombuffer(packet[8:], "<f4").tolist()


def tally(stream):
    rows = json.loads(subprocess.check_output(["aortc", "status", "--drivers", "--json"]))
    return next(row for row in rows if row["stream"] == stream)


def has_frame(number):
    with aortc.Stream("camera") as stream:
        return np.array_equal(stream.read(), frame_of(number)) and stream.last.count == number


def test_camera_keeps_to_its_sender_and_counts_losses(start, bound):
    process, port = start_camera(start)
    camera, stranger = bound(), bound("127.0.0.2")
    send(camera, port, 1000)
    send(stranger, port, 1001)
    send(camera, port, 1001, (0, 2))
    send(camera, port, 1002, (2, 2, 0, 1))
    wait_until(lambda: has_frame(1002) and tally("camera")["frames"] == 2)
    assert [tally("camera")[key] for key in ("lost", "refused", "running")] == [1, 4, True]
    assert re.search(r"camera +camera udp +running", subprocess.getoutput("aortc status"))
    assert "already has a driver" in subprocess.getoutput(f"aortc {CAMERA} --listen 127.0.0.1:0")

    # The camera comes back with another port and count, and then its stream is removed.
    camera = bound()
    wait_until(lambda: send(stranger, port, 9) or send(camera, port, 5) or has_frame(5))
    aortc.Stream.remove("camera")
    numbers = itertools.count(6)
    wait_until(lambda: send(camera, port, next(numbers)) or aortc.Stream("camera").read().any())
    process.kill()
    process.wait()
    assert not tally("camera")["running"]


def test_camera_over_ipv6(start):
    try:
        camera = socket.socket(socket.AF_INET6, socket.SOCK_DGRAM)
        camera.bind(("::1", 0))
    except OSError:
        pytest.skip("no IPv6 loopback")
    process = start(f"{CAMERA} --listen [::1]:0 --from [::1]", r"listening on .*\n")
    port = int(re.search(r"listening on .*:(\d+)", process.log())[1])
    with camera:
        camera.sendto(struct.pack("<QI", 3, 0) + frame_of(3).tobytes(), ("::1", port))
    wait_until(lambda: has_frame(3))


def test_camera_takes_only_the_host_named(start, bound):
    _, port = start_camera(start, "--from 127.0.0.2")
    send(bound(), port, 8)
    send(bound("127.0.0.2"), port, 7)
    wait_until(lambda: has_frame(7) and tally("camera")["refused"] == 3)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (CAMERA, "give --listen"),
        (f"{CAMERA} --listen 127.0.0.1:0 --frame-at 8", "not like 4:2"),
        (f"{CAMERA} --listen 127.0.0.1:0 --frame-at=-1:2", "within the header"),
        (f"{CAMERA} --listen 127.0.0.1:0 --packet-at 7:2", "overlap"),
        (f"{CAMERA} --listen 127.0.0.1:0 --type int", "not a type"),
        (f"{CAMERA} --listen 127.0.0.1:0 --from 127.0.0.1:5", "not an address"),
        (f"{CAMERA} --listen 127.0.0.1:0 --shape 3x3", "stream 'camera'"),
        ("bench --wire tiny", "one camera and a mirror"),
        ("mirror udp command", "give --to"),
        ("mirror plugin command absent.so", "cannot find"),
    ],
)
def test_bad_options_are_named(words, cause):
    aortc.Stream.create("camera", (4, 5)).close()
    done = subprocess.run(["aortc", *words.split()], capture_output=True, text=True, timeout=30)
    assert done.returncode == 2
    assert cause in done.stderr


def test_mirror_sends_only_finite_commands_that_fit(start, bound):
    mirror = bound()
    np.save("map.npy", np.array([[3, -1, 0]]))
    process = start_mirror(start, mirror, "--map map.npy --scale 2 --offset 0.5")
    command = aortc.Stream.create("command", (1, 3))
    command.write([1, np.nan, 3])
    assert receive(mirror) == (0, [6.5, 0.5, 0.5, 2.5])
    for count, value in enumerate([np.nan, 3e38], 1):
        command.write([value, 0, 0])
        wait_until(lambda count=count: tally("command")["refused"] == count)
    aortc.Stream.create("command", (1, 4), replace=True).write([9, 9, 9, 9])
    wait_until(lambda: "re-created as" in process.log())
    command = aortc.Stream.create("command", (1, 3), replace=True)
    wait_until(lambda: process.log().count("sending") == 2)
    command.write([0, 0, 1])
    assert receive(mirror) == (0, [2.5, 0.5, 0.5, 0.5])
    process.terminate()
    assert process.wait(30) == 0
    mirror.setblocking(False)
    with pytest.raises(BlockingIOError):
        receive(mirror)


def test_example_plugin(start):
    example = SOURCE / "examples/mirror_plugin.c"
    if not example.exists():
        pytest.skip("the source tree is absent")
    compiler = ["cc", "-shared", "-fPIC", "-Wall", "-Werror", f"-I{SOURCE}/include"]
    subprocess.run([*compiler, example, "-o", "example.so"], check=True)
    command = aortc.Stream.create("command", (1, 3))
    command.write([1, 2, 3])
    words = "mirror plugin command example.so --scale 2 --argument"
    for argument, cause in [
        ("absent/file", "cannot open the mirror"),
        ("/dev/full", "cannot send"),
    ]:
        status, text = subprocess.getstatusoutput(f"aortc {words} {argument}")
        assert status == 1
        assert cause in text
    start(f"{words} sent", "sending")
    wait_until(lambda: Path("sent").read_text() == "0 2 4 6\n")


def test_each_command_answers_its_frame_through_losses_and_restarts(start, bound):
    camera, mirror = bound(), bound()
    numbers = itertools.count(1)

    def answer():
        number = next(numbers)
        send(camera, port, number)
        while (command := receive(mirror))[0] != number:
            pass
        expected = -0.5 * np.tensordot(MATRIX.astype(float), frame_of(number))
        assert relative_error(command[1], expected) < 1e-5

    with Bench(control="gain = 0.5; leak = 1;") as bench:
        camera_driver, port = start_camera(start)
        mirror_driver = start_mirror(start, mirror)
        send(camera, port, next(numbers))
        wait_until(lambda: bench.loop.status()["frames"] == 1)
        bench.loop.close_loop()
        for _ in range(3):
            answer()
            send(camera, port, next(numbers), (0, 2))
        for driver in camera_driver, mirror_driver:
            driver.kill()
            driver.wait()
        start_camera(start, port=port)
        start_mirror(start, mirror)
        answer()
        wait_until(lambda: bench.loop.status()["missed"] == 3)


def test_simulator_loop_outlasts_lost_packets_and_a_restart_of_each_party(start):
    fits.writeto("response.fits", np.linalg.pinv(MATRIX.reshape(3, -1)).T.reshape(MATRIX.shape))
    seeds = itertools.count(1)

    def start_sim(at=0):
        return start(
            f"sim own_camera own_mirror --response response.fits --seed {next(seeds)} --wind 0 "
            "--turbulence 1 --truth truth --rate 500 --lock-step --patience 0.05 --slices 2 "
            f"--frames-to 127.0.0.1:{port} --packet-bytes 24 --packet-loss 0.01 "
            f"--commands-at 127.0.0.1:{at}",
            r"listening on .*\n",
        )

    def await_correction():
        mirror, truth = aortc.Stream("own_mirror"), aortc.Stream("truth")
        for _ in range(60):
            mirror.wait(30)
        wait_until(lambda: (rms := truth.wait(30).ravel())[1] < 1e-3 * rms[0])

    def close():
        wait_until(lambda: bench.loop.status()["frames"] > 0)
        bench.loop.zero()
        bench.loop.close_loop()

    def kill(process):
        process.kill()
        process.wait()

    camera, port = start_camera(start)
    sim = start_sim()
    at = listening_port(sim)
    mirror = start(f"mirror udp command --to 127.0.0.1:{at}", "waiting")
    with Bench(control="gain = 0.3; leak = 0;") as bench:
        close()
        await_correction()
        kill(camera)
        start_camera(start, port=port)
        await_correction()
        kill(mirror)
        start(f"mirror udp command --to 127.0.0.1:{at}", "sending")
        await_correction()
        kill(sim)
        start_sim(at)
        await_correction()
        kill(bench.process)
        bench.process = subprocess.Popen(["aortcd", "ao.cfg"])
        wait_until(lambda: bench.loop.status()["pid"] == bench.process.pid)
        close()
        await_correction()
        wait_until(lambda: tally("camera")["lost"] > 0 and bench.loop.status()["missed"] > 0)


def test_bench_times_the_wire():
    words = "aortc bench --wire --frames 20 --rate 50 --devices cpu --json"
    (result,) = json.loads(subprocess.check_output(words.split()))
    assert (result["packets"], result["packet_bytes"], result["slices"]) == (32, 7744, 32)
    assert result["checked"] > 0
    assert result["wrong"] == 0
    assert result["latency_us"]["p50"] > 0
    assert result["echo_us"]["p50"] > 0


def test_python_gives_the_cameras_numbers():
    camera = aortc.Stream.create("camera", (4, 5))
    reader = aortc.Stream("camera")
    assert camera.write(frame_of(1), number=4, atime_ns=77) == 4
    reader.wait(30)
    assert (reader.last.count, reader.last.missed, reader.last.atime_ns) == (4, 3, 77)
    assert camera.write_slice(frame_of(2), 0, 2, number=9) == 4
    assert camera.write_slice(frame_of(2), 1, 2) == 9
    assert camera.write(frame_of(3)) == 10
    for number in 0, 10, -1:
        with pytest.raises(aortc.InputError):
            camera.write(frame_of(4), number=number)
