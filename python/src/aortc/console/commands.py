"""Sends the operator's commands from threads, so that a daemon that hangs holds up nothing."""

import queue
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from aortc._library import Error
from aortc.loop import Loop


@dataclass(frozen=True)
class Outcome:
    loop: str
    what: str
    refusal: str | None
    """The daemon's own words, or why it could not be asked."""


class Commander:
    """One loop's commands, in the order given. `open` jumps the queue and overrides `close`."""

    def __init__(self, loop: Loop, outcomes: queue.SimpleQueue[Outcome]) -> None:
        self._loop, self._outcomes = loop, outcomes
        self._lock = threading.Lock()
        self._waiting: deque[tuple[str, Callable[[Loop], None]]] = deque()
        self._under_way: str | None = None
        self._openings = 0

    def activity(self) -> str | None:
        """What the daemon has yet to answer."""
        return "open" if self._openings else self._under_way

    def send(self, what: str, action: Callable[[Loop], None]) -> None:
        with self._lock:
            if self._under_way is not None:
                self._waiting.append((what, action))
                return
            self._under_way = what
        threading.Thread(target=self._work, args=(what, action), daemon=True).start()

    def open_loop(self) -> None:
        with self._lock:
            for what, _ in self._waiting:
                if what != "open":
                    self._outcomes.put(Outcome(self._loop.name, what, "dropped, to open the loop"))
            self._waiting.clear()
            # A `close` that is already on its way may arrive second, so open again after it.
            if self._under_way is not None and self._under_way.startswith("close"):
                self._waiting.append(("open", Loop.open_loop))
            self._openings += 1
        threading.Thread(target=self._open, daemon=True).start()

    def _open(self) -> None:
        self._try("open", Loop.open_loop)
        with self._lock:
            self._openings -= 1

    def _work(self, what: str, action: Callable[[Loop], None]) -> None:
        while True:
            self._try(what, action)
            with self._lock:
                if not self._waiting:
                    self._under_way = None
                    return
                what, action = self._waiting.popleft()
                self._under_way = what

    def _try(self, what: str, action: Callable[[Loop], None]) -> None:
        refusal = None
        try:
            action(self._loop)
        except Error as error:
            refusal = str(error)
        self._outcomes.put(Outcome(self._loop.name, what, refusal))
