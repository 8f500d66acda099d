"""Runs the `aortc` command."""

import os
import subprocess
from collections.abc import Sequence

from aortc._library import Error, StrPath


def run_aortc(arguments: Sequence[str], directory: StrPath | None = None) -> tuple[int, str, str]:
    """The exit status, the output and the errors. `directory` is that of the streams."""
    environment = None if directory is None else os.environ | {"MILK_SHM_DIR": os.fspath(directory)}
    try:
        child = subprocess.Popen(
            ["aortc", *arguments],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=environment,
            errors="replace",
        )
    except OSError as error:
        raise Error(f"{error}; install aortc, or put its build folder on the PATH") from None
    try:
        out, err = child.communicate()
    except BaseException:
        # subprocess.run() would kill the child, and a measurement could not put the mirror back.
        child.terminate()
        child.communicate()
        raise
    return child.returncode, out, err
