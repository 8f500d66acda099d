"""The console's window: the loops and controls on the left, and the chosen loop on the right."""

from __future__ import annotations

import functools
import queue
import time
from pathlib import Path

from PySide6.QtCore import Qt, QTimer
from PySide6.QtGui import QCloseEvent, QKeySequence, QShortcut
from PySide6.QtWidgets import (
    QApplication,
    QFrame,
    QHBoxLayout,
    QScrollArea,
    QVBoxLayout,
    QWidget,
)

from aortc.console import theme
from aortc.console.commands import Commander, Outcome
from aortc.console.controls import Controls
from aortc.console.page import TICK_SECONDS, Page, outline
from aortc.console.summary import Banner, Figures, Log, LoopCard
from aortc.console.theme import Button, Text
from aortc.console.watch import Condition, DirectoryWatcher, Event, Events, LoopWatcher
from aortc.loop import Loop

_OPEN_KEYS = ("O", "Shift+O", "F12")
_COMMAND_SECONDS = 30
_TICKS_PER_SUMMARY = 4


class Notice(QFrame):
    """A refusal in the daemon's words. It stays until it is dismissed or a command succeeds."""

    def __init__(self) -> None:
        super().__init__()
        self.setObjectName("toned")
        theme.mark(self, "tone", "alarm")
        self.text = Text(wrap=True)
        dismiss = Button("Dismiss", "small")
        dismiss.clicked.connect(self.hide)
        row = QHBoxLayout(self)
        row.setContentsMargins(14, 5, 8, 5)
        row.addWidget(self.text, 1)
        row.addWidget(dismiss)
        self.hide()


class Window(QWidget):
    def __init__(
        self, directory: Path, loop: str | None, block_starts: list[int], *, view_only: bool
    ) -> None:
        super().__init__()
        self.setObjectName("window")
        self.setAttribute(Qt.WidgetAttribute.WA_StyledBackground)
        self.setWindowTitle("aortc console")
        self._directory, self._block_starts, self._view_only = directory, block_starts, view_only
        self._chosen_name = loop
        self._chosen: LoopWatcher | None = None
        self._events: Events = queue.SimpleQueue()
        self._outcomes: queue.SimpleQueue[Outcome] = queue.SimpleQueue()
        self._commanders: dict[str, Commander] = {}
        self._watcher = DirectoryWatcher(directory, self._events)
        self.cards: dict[str, LoopCard] = {}
        self.controls: Controls | None = None
        self.page: Page | None = None
        self.ticks = 0
        self._lay_out()
        for key in () if view_only else _OPEN_KEYS:
            shortcut = QShortcut(QKeySequence(key), self)
            shortcut.setAutoRepeat(False)
            shortcut.activated.connect(self._open_loop)
        self._timer = QTimer(self)
        self._timer.setTimerType(Qt.TimerType.PreciseTimer)
        self._timer.timeout.connect(self._tick)
        self._timer.start(round(1000 * TICK_SECONDS))

    def _lay_out(self) -> None:
        self.banner, self.figures, self.notice = Banner(), Figures(), Notice()
        self.activity = Text("View only" if self._view_only else "", "dim", wrap=True)
        self.log = Log()
        cards = QWidget()
        cards.setObjectName("scrolled")
        self._card_column = QVBoxLayout(cards)
        self._card_column.setContentsMargins(0, 0, 0, 0)
        self._card_column.setSpacing(4)
        self._card_column.setAlignment(Qt.AlignmentFlag.AlignTop)
        self._card_list = QScrollArea(widgetResizable=True)
        self._card_list.setWidget(cards)
        self._card_list.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self._card_list.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        side = QWidget()
        side.setFixedWidth(self.fontMetrics().horizontalAdvance("0" * 31))
        self._side = QVBoxLayout(side)
        self._side.setContentsMargins(0, 0, 0, 0)
        self._side.addWidget(self._card_list)
        self._side.addWidget(self.activity)
        self._side.addWidget(self.log, 1)
        self._page_place = QVBoxLayout()
        main = QVBoxLayout()
        for widget in (self.banner, self.notice, self.figures):
            main.addWidget(widget)
        main.addLayout(self._page_place, 1)
        main.addStretch()
        row = QHBoxLayout(self)
        row.setContentsMargins(6, 6, 6, 6)
        row.addWidget(side)
        row.addLayout(main, 1)
        self.setFocusPolicy(Qt.FocusPolicy.ClickFocus)

    def choose(self, name: str) -> None:
        self._chosen_name = name
        self._refresh_summary()

    def closeEvent(self, event: QCloseEvent) -> None:
        """Closing the window leaves every loop as it is."""
        self._timer.stop()
        self._watcher.stop()
        self._drop_page()

    def _open_loop(self) -> None:
        if self.controls:
            self.controls.open_loop()

    def _tick(self) -> None:
        if self.ticks % _TICKS_PER_SUMMARY == 0:
            self._refresh_summary()
        self.ticks += 1
        self._take_outcomes()
        instrument = self._chosen.instrument if self._chosen else None
        if self._chosen is None or instrument is None:
            return
        if self.page is None or self.page.outline != outline(instrument):
            self._drop_page()
            self.page = Page(self._chosen, instrument, self._directory)
            self._page_place.addWidget(self.page)
        self.page.draw(instrument)

    def _refresh_summary(self) -> None:
        loops = {name: loop for name, loop in self._watcher.loops.items() if loop.is_loop}
        if self._chosen_name is None and all(loop.status for loop in loops.values()):
            self._chosen_name = min(loops, key=lambda name: not loops[name].is_live(), default=None)
        elif self._chosen_name is None:
            self._chosen_name = next((name for name in loops if loops[name].is_live()), None)
        chosen = loops.get(self._chosen_name or "")
        if chosen is not self._chosen:
            self._switch_to(chosen)
        self._refresh_cards(loops)
        waiting = Condition("NO LOOP", f"waiting for it to start in {self._directory}", "idle")
        self.banner.refresh(self._chosen_name or "", chosen.condition() if chosen else waiting)
        self.figures.refresh(chosen)
        if self.controls:
            self.controls.refresh()
        self._refresh_activity()
        while not self._events.empty():
            self.log.add(self._events.get())

    def _refresh_activity(self) -> None:
        loop = self._chosen
        commander = self._commanders.get(loop.name) if loop else None
        if commander and (what := commander.activity()):
            text = f"Waiting for the daemon: {what}"
        elif loop and loop.is_live() and loop.settings_problem:
            text = f"Cannot get the settings: {loop.settings_problem}"
        else:
            text = "View only" if self._view_only else ""
        self.activity.setText(text)
        self.activity.setVisible(bool(text))

    def _refresh_cards(self, loops: dict[str, LoopWatcher]) -> None:
        if list(loops) != list(self.cards):
            for card in self.cards.values():
                card.hide()
                card.deleteLater()
            self.cards = {name: LoopCard(name) for name in loops}
            for name, card in self.cards.items():
                card.chosen.connect(functools.partial(self.choose, name))
                self._card_column.addWidget(card)
        height = 0
        for name, card in self.cards.items():
            was_alarm = card.property("tone") in ("alarm", None)
            card.refresh(loops[name], chosen=loops[name] is self._chosen)
            if card.property("tone") == "alarm" and not was_alarm:
                QApplication.alert(self)
            height += card.sizeHint().height() + self._card_column.spacing()
        self._card_list.setFixedHeight(min(height, self.height() // 3))

    def _switch_to(self, loop: LoopWatcher | None) -> None:
        self._chosen = loop
        self._drop_page()
        if self.controls:
            self.controls.hide()
            self.controls.deleteLater()
            self.controls = None
        if loop is None or self._view_only:
            return
        if loop.name not in self._commanders:
            client = Loop(loop.name, directory=self._directory, timeout=_COMMAND_SECONDS)
            self._commanders[loop.name] = Commander(client, self._outcomes)
        self.controls = Controls(loop, self._commanders[loop.name], self._block_starts)
        self._side.insertWidget(1, self.controls)

    def _drop_page(self) -> None:
        if self.page:
            self.page.stop()
            self.page.hide()
            self.page.deleteLater()
            self.page = None

    def _take_outcomes(self) -> None:
        while not self._outcomes.empty():
            outcome = self._outcomes.get()
            text = outcome.what + (f" failed: {outcome.refusal}" if outcome.refusal else ": done")
            self.log.add(
                Event(time.time(), outcome.loop, text, "alarm" if outcome.refusal else "idle")
            )
            self.notice.text.setText(f"{outcome.loop}: {text}")
            self.notice.setVisible(outcome.refusal is not None)
