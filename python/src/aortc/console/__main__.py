"""The command line of aortc-console."""

import argparse
import os
import signal
import sys
from pathlib import Path

from aortc._library import Error, library


def stream_directory() -> Path:
    """The directory in which milk looks for streams."""
    fallback = "/milk/shm" if os.path.isdir("/milk/shm") else "/tmp"
    return Path(os.environ.get("MILK_SHM_DIR") or fallback)


def _block_starts(text: str) -> list[int]:
    words = text.split(",")
    if not all(word.strip().isdecimal() for word in words) or len(words) > 12:
        raise argparse.ArgumentTypeError("give up to 12 mode numbers, as in 2,10,50")
    return sorted({0, *map(int, words)})


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="aortc-console",
        description="Watch and steer the loops of a stream directory. The key O opens the loop.",
        epilog="Example: aortc-console ao --blocks 2,20,200",
    )
    parser.add_argument("loop", nargs="?", help="the loop to show first [one that is running]")
    parser.add_argument(
        "--directory",
        type=Path,
        default=stream_directory(),
        help="of the streams [$MILK_SHM_DIR, /milk/shm or /tmp]",
    )
    parser.add_argument("--view-only", action="store_true", help="leave out all controls")
    parser.add_argument(
        "--blocks",
        type=_block_starts,
        default="2,10,50,200,1000",
        metavar="MODES",
        help="the modes at which a new block of gains begins [%(default)s]",
    )
    options = parser.parse_args(arguments)
    if not options.directory.is_dir():
        parser.exit(2, f"aortc-console: {options.directory} is not a folder; check --directory\n")
    return options


def main(arguments: list[str] | None = None) -> int:
    options = parse(arguments)
    if not any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"))):
        sys.exit("aortc-console: there is no display; use a desktop or `ssh -X`, or `aortc top`")
    try:
        library()
        from PySide6.QtCore import QTimer

        from aortc.console import theme
        from aortc.console.window import Window
    except ImportError as error:
        sys.exit(f'aortc-console: {error}; install "aortc[console]" and see docs/console.md')
    except Error as error:
        sys.exit(f"aortc-console: {error}")
    application = theme.application()
    window = Window(options.directory, options.loop, options.blocks, view_only=options.view_only)
    # A handler can run while a page is half made, so the window closes from the event loop.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: QTimer.singleShot(0, window.close))
    window.resize(application.primaryScreen().availableSize().boundedTo(theme.LARGEST_WINDOW))
    window.show()
    return application.exec()


if __name__ == "__main__":
    sys.exit(main())
