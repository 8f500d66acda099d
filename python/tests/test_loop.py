import importlib.metadata
import re
import socket
import subprocess

import numpy as np
import pytest
from astropy.io import fits
from conftest import MATRIX, Bench, relative_error, wait_until

import aortc

FRAME = np.arange(20.0).reshape(4, 5)
MODES = np.tensordot(MATRIX.astype(float), FRAME)


def test_the_package_has_the_librarys_version():
    assert importlib.metadata.version("aortc") == aortc.library_version()


def test_frames_are_processed_and_counted():
    with Bench() as bench:
        assert relative_error(bench.step(FRAME), MODES) < 1e-6
        assert bench.modes.last.origin_count == 1
        wait_until(lambda: bench.loop.status()["frames"] == 1)
    assert bench.loop.status()["state"] == "stopped"
    with pytest.raises(aortc.Error, match="ao"):
        bench.loop.close_loop()


def test_steering():
    with Bench() as bench:
        loop = bench.loop
        loop.set("control.gain", np.array([0.25, 1, 0], np.float32))
        loop.set("control.gain[2:3]", np.float64(0.125))
        assert loop.get("control.gain[0:3]") == [0.25, 1, 0.125]
        bench.step(FRAME)
        loop.close_loop()
        wait_until(lambda: loop.status()["loop"] == "closed")
        bench.step(FRAME)
        assert relative_error(bench.command.wait(30), -MODES * [0.25, 1, 0.125]) < 1e-6
        loop.open_loop()
        loop.zero()
        assert not bench.command.wait(30).any()
        assert "control.gain" in loop.reload()
        assert loop.get("control.gain") == 0.5


def test_values_of_each_kind():
    with Bench() as bench:
        loop = bench.loop
        loop.set("reconstruct.normalize_modes", True)
        assert loop.get("reconstruct.normalize_modes") is True
        loop.set("control.leak", None)
        assert loop.get("control.leak") == 0.01
        assert loop.get("control.delay") is None
        assert loop.get("input.stream") == "camera"
        with pytest.raises(aortc.InputError, match=r"control\.gain"):
            loop.set("control.gian", 1)
        with pytest.raises(aortc.InputError):
            loop.set("control.gain", np.nan)


def test_several_keys_change_in_one_generation_or_not_at_all(folder):
    with Bench() as bench:
        loop = bench.loop
        loop.update({"reconstruct.matrix": 2 * MATRIX, "control.gain": 0, "control.gain[1]": 1})
        for key, value in (("control.gian", 1), ("reconstruct.offset", [1, 2]), ("name", "b")):
            with pytest.raises(aortc.InputError, match=key):
                loop.update({"reconstruct.matrix": 3 * MATRIX, "control.gain": 0.1, key: value})
        assert loop.status()["generation"] == 2
        assert loop.get("control.gain[0:3]") == [0, 1, 0]
        assert relative_error(bench.step(FRAME), 2 * MODES) < 1e-6
        assert len(list(folder.glob("*_loaded_*"))) == 1


def test_set_takes_pairs_from_the_command_line_and_the_socket(folder):
    with Bench() as bench:
        fits.writeto(folder / "twice.fits", 2 * MATRIX)
        words = ["aortc", "set", "ao", "control.gain", "0.25", "reconstruct.matrix"]
        odd = subprocess.run(words, capture_output=True, text=True, check=False)
        assert odd.returncode == 2
        assert "'reconstruct.matrix' has no value" in odd.stderr
        subprocess.run([*words, "twice.fits"], cwd=folder, check=True)
        assert bench.loop.status()["generation"] == 2
        assert bench.loop.get("control.gain") == 0.25
        assert relative_error(bench.step(FRAME), 2 * MODES) < 1e-6
        for fields in (
            f"reconstruct.matrix\ttwice.fits\t{folder}",
            "control.gain\t0.125\tcontrol.leak\t0.5",
        ):
            with socket.socket(socket.AF_UNIX) as client:
                client.connect(str(folder / "ao.sock"))
                client.sendall(f"set\t{fields}\n".encode())
                assert client.recv(100) == b"ok 0\n"
        assert (bench.loop.get("control.gain"), bench.loop.get("control.leak")) == (0.125, 0.5)


def test_load_takes_another_file_which_reload_then_reads(folder, monkeypatch):
    with Bench() as bench:
        loop, other = bench.loop, folder / "faint" / "star.cfg"
        other.parent.mkdir()
        fits.writeto(other.parent / "m.fits", 2 * MATRIX)
        text = re.sub(r"(?m)^name = .*\n", "", loop.settings())
        text = text.replace(loop.get("reconstruct.matrix"), "m.fits")
        other.write_text(text.replace('"camera"', '"another"'))
        with pytest.raises(aortc.InputError, match=r"input\.stream needs a restart"):
            loop.load(other)
        loop.reload()
        other.write_text(text)
        loop.set("control.gain", 0.125)
        monkeypatch.chdir(other.parent)
        assert "dropped control.gain" in loop.load("star.cfg")
        assert relative_error(bench.step(FRAME), 2 * MODES) < 1e-6
        fits.writeto(other.parent / "m.fits", 3 * MATRIX, overwrite=True)
        loop.reload()
        assert relative_error(bench.step(FRAME), 3 * MODES) < 1e-6


def test_loading_matrices(folder):
    with Bench() as bench:
        path = folder / 'é "m".fits'
        fits.writeto(path, 2 * MATRIX)
        for factor, matrix in ((2, path), (3, 3 * MATRIX), (4, 4.0 * MATRIX.reshape(3, 20))):
            bench.loop.load_matrix(matrix)
            assert relative_error(bench.step(FRAME), factor * MODES) < 1e-6
        for bad in (np.nan * MATRIX, MATRIX[:, :3]):
            with pytest.raises(aortc.InputError):
                bench.loop.load_matrix(bad)
        assert relative_error(bench.step(FRAME), 4 * MODES) < 1e-6
        assert len(list(folder.glob("*_loaded_*"))) == 1


def test_set_takes_an_array_for_any_array_key(folder):
    with Bench(more="calibrate = { scale = 1; };") as bench:
        loop, mask, dark = bench.loop, FRAME % 3 > 0, np.full((4, 5), 2, np.uint16)
        loop.set("calibrate.dark", dark + 1)
        loop.set("calibrate.dark", dark)
        loop.set("calibrate.mask", mask)
        loop.set("reconstruct.matrix", 2 * MATRIX)
        loop.set("reconstruct.offset", [1, 2, 3])
        expected = 2 * np.tensordot(MATRIX.astype(float), (FRAME - 2) * mask) + [1, 2, 3]
        assert relative_error(bench.step(FRAME), expected) < 1e-6
        assert np.array_equal(loop.get_array("calibrate.mask"), mask)
        assert loop.get_array("calibrate.flat") is None
        with pytest.raises(aortc.InputError, match="does not fit"):
            loop.set("calibrate.dark", dark.T)
        loop.set("calibrate.dark", loop.get("calibrate.dark"))
        assert len(list(folder.glob("*_loaded_*"))) == 4
        loop.set("calibrate.mask", None)
        assert len(list(folder.glob("*_loaded_*"))) == 3


def test_saved_settings_work_after_their_streams_are_gone(folder):
    with Bench() as bench:
        bench.loop.load_matrix(3 * MATRIX)
        bench.loop.set("control.gain[1:]", 0.25)
        assert bench.loop.save_settings(folder / 'é "x".cfg', keep_streams=True) == ""
        bench.loop.load_matrix(4 * MATRIX)
    (folder / "matrix.fits").unlink()
    bench.process = subprocess.Popen(["aortcd", 'é "x".cfg'])
    with bench:
        assert relative_error(bench.step(FRAME), 3 * MODES) < 1e-6
        gain = bench.loop.settings_dict()["control"]["gain"]
        assert gain == {"all": 0.5, "ranges": [[1, "end", 0.25]]}
