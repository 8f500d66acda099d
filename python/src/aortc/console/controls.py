"""Open, close, zero and the gains of one loop."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QFrame, QGridLayout, QHBoxLayout, QVBoxLayout, QWidget

from aortc.console import theme
from aortc.console.commands import Commander
from aortc.console.fields import NumberField
from aortc.console.instrument import Control
from aortc.console.theme import Button, Text, figure
from aortc.console.watch import LoopWatcher, is_controlled
from aortc.loop import Loop


class Question(QFrame):
    """Asks within the window. A dialog would take the keyboard, and with it the key that opens."""

    def __init__(self) -> None:
        super().__init__()
        self.setObjectName("toned")
        theme.mark(self, "tone", "notice")
        self.text = Text(wrap=True)
        self.yes, self.other, self.cancel = Button(""), Button(""), Button("Cancel")
        self._actions: list[Callable[[], None]] = []
        self.yes.clicked.connect(lambda: self._answer(0))
        self.other.clicked.connect(lambda: self._answer(1))
        self.cancel.clicked.connect(self.hide)
        grid = QGridLayout(self)
        grid.addWidget(self.text, 0, 0, 1, 2)
        grid.addWidget(self.yes, 1, 0)
        grid.addWidget(self.cancel, 1, 1)
        grid.addWidget(self.other, 2, 0, 1, 2)
        self.hide()

    def ask(self, text: str, answers: dict[str, Callable[[], None]]) -> None:
        """There are one or two answers besides Cancel."""
        self.text.setText(text)
        self._actions = list(answers.values())
        for button, label in zip((self.yes, self.other), answers, strict=False):
            button.setText(label)
        self.other.setVisible(len(answers) > 1)
        self.show()

    def _answer(self, place: int) -> None:
        self.hide()
        self._actions[place]()


class Controls(QWidget):
    def __init__(self, loop: LoopWatcher, commander: Commander, block_starts: list[int]) -> None:
        super().__init__()
        self._loop, self._commander, self._block_starts = loop, commander, block_starts
        self.open = Button("Open loop   (O)", "open")
        self.close_button, self.zero = Button("Close…"), Button("Zero…")
        self.question = Question()
        self.open.clicked.connect(self.open_loop)
        self.close_button.clicked.connect(self._ask_close)
        self.zero.clicked.connect(self._ask_zero)
        self._gains = QFrame()
        self._gains.setObjectName("panel")
        self._grid = QGridLayout(self._gains)
        self._grid.setContentsMargins(8, 8, 8, 8)
        self._grid.setVerticalSpacing(4)
        self._grid.setColumnStretch(0, 1)
        self.loop_gain = NumberField(0.05)
        self.loop_gain.asked.connect(self._ask_loop_gain)
        self._grid.addWidget(Text("Loop gain", "title"), 0, 0)
        self._grid.addWidget(self.loop_gain, 0, 1)
        self._grid.addWidget(Text("Gain of modes", "dim"), 1, 0, 1, 2)
        self.blocks: list[NumberField] = []
        self._block_labels: list[Text] = []
        for place in range(len(block_starts)):
            self.blocks.append(NumberField(0.01))
            self.blocks[place].asked.connect(functools.partial(self._ask_block_gain, place))
            self._block_labels.append(Text())
            self._grid.addWidget(self._block_labels[place], 2 + place, 0)
            self._grid.addWidget(self.blocks[place], 2 + place, 1)
        row = QHBoxLayout()
        row.addWidget(self.close_button)
        row.addWidget(self.zero)
        column = QVBoxLayout(self)
        column.setContentsMargins(0, 0, 0, 0)
        column.addWidget(self.open)
        column.addLayout(row)
        column.addWidget(self._gains)
        # The question comes last, so nothing moves under the pointer for a double click to hit.
        column.addWidget(self.question)
        column.setAlignment(Qt.AlignmentFlag.AlignTop)
        self._started: float | None = None

    def open_loop(self) -> None:
        self.question.hide()
        self._commander.open_loop()

    def refresh(self) -> None:
        status, live, control = self._loop.status, self._loop.is_live(), self._control()
        self.setVisible(status is None or not status["stages"] or is_controlled(status))
        started = status["started"] if status and live else None
        if started != self._started:
            self._started = started
            self.question.hide()
        self.close_button.setEnabled(live and not self._loop.is_closed())
        self.zero.setEnabled(live)
        self._gains.setEnabled(live)
        self._gains.setVisible(control is not None)
        if control is None:
            return
        self.loop_gain.show_values(control.loop_gain, control.loop_gain)
        for place, (field, label) in enumerate(zip(self.blocks, self._block_labels, strict=True)):
            modes = self._block(place, control)
            field.setVisible(bool(modes))
            label.setVisible(bool(modes))
            if modes:
                label.setText(f"{modes[0]} – {modes[-1]}" if len(modes) > 1 else str(modes[0]))
                gains = control.gain[modes.start : modes.stop]
                field.show_values(float(gains.min()), float(gains.max()))

    def _control(self) -> Control | None:
        instrument = self._loop.instrument
        return instrument.control if instrument else None

    def _block(self, place: int, control: Control) -> range:
        edges = [*self._block_starts, control.gain.size]
        return range(edges[place], min(edges[place + 1], control.gain.size))

    def _ask_close(self) -> None:
        send = self._commander.send
        self.question.ask(
            f"Close {self._loop.name}? It will drive the mirror.",
            {
                "Close": lambda: send("close", Loop.close_loop),
                "Blend from the mirror's shape": lambda: send(
                    "close --blend", lambda loop: loop.close_loop(blend=True)
                ),
            },
        )

    def _ask_zero(self) -> None:
        self.question.ask(
            f"Zero {self._loop.name}? The mirror will lose its correction.",
            {"Zero": lambda: self._commander.send("zero", Loop.zero)},
        )

    def _ask_loop_gain(self, value: float) -> None:
        if control := self._control():
            largest = float(np.max(control.gain))
            before, after = control.loop_gain * largest, value * largest
            reverses = value != 0 and (value < 0) != (control.loop_gain < 0)
            self._set(self.loop_gain, "control.loop_gain", value, before, after, reverses=reverses)

    def _ask_block_gain(self, place: int, value: float) -> None:
        if (control := self._control()) and (modes := self._block(place, control)):
            before = control.loop_gain * float(control.gain[modes.start : modes.stop].max())
            key = f"control.gain[{modes.start}:{modes.stop}]"
            self._set(self.blocks[place], key, value, before, control.loop_gain * value)

    def _set(
        self,
        field: NumberField,
        key: str,
        value: float,
        before: float,
        after: float,
        *,
        reverses: bool = False,
    ) -> None:
        """`before` and `after` are the largest loop gain × gain among the modes set."""

        def send() -> None:
            field.echo(value)
            self._commander.send(f"set {key} {value:g}", lambda loop: loop.set(key, value))

        if reverses:
            self.question.ask(f"A loop gain of {value:g} reverses the feedback.", {"Set it": send})
        elif abs(after) > max(1, abs(before)):
            text = f"This gives a mode a gain of {figure(after)} in all, which may be unstable."
            self.question.ask(text, {"Set it": send})
        else:
            send()
