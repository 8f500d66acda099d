"""Writes a file whole or not at all."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def whole_file(path: Path) -> Iterator[Path]:
    """Gives a path with the same name to write, which replaces `path` if no exception follows."""
    with tempfile.TemporaryDirectory(prefix=".aortc-", dir=path.absolute().parent) as folder:
        yield Path(folder, path.name)
        os.replace(Path(folder, path.name), path)
