"""A number that changes only when the operator means it to."""

from __future__ import annotations

import math
import time

from PySide6.QtCore import QEvent, QRegularExpression, Qt, Signal
from PySide6.QtGui import QKeyEvent, QRegularExpressionValidator
from PySide6.QtWidgets import QHBoxLayout, QLineEdit, QWidget

from aortc.console.theme import Button, figure

# How long a value that was asked for is shown, while the daemon's settings catch up.
_ECHO_SECONDS = 1


class _Digits(QLineEdit):
    def event(self, event: QEvent) -> bool:
        # Qt would keep every letter for the field, and with them the key that opens the loop.
        if isinstance(event, QKeyEvent) and event.type() == QEvent.Type.ShortcutOverride:
            event.ignore()
            return False
        if isinstance(event, QKeyEvent) and event.key() == Qt.Key.Key_Escape:
            self.clearFocus()
            return True
        return super().event(event)


class NumberField(QWidget):
    """Enter and the two buttons ask for a value. The wheel or a loss of focus never does."""

    asked = Signal(float)

    def __init__(self, step: float, *, whole: bool = False) -> None:
        super().__init__()
        self._step = step
        self._value: float | None = None
        self._asked_at = -math.inf
        self.edit = _Digits()
        pattern = r"\d{0,7}" if whole else r"-?\d{0,6}([.,]\d{0,9})?"
        self.edit.setValidator(QRegularExpressionValidator(QRegularExpression(pattern), self))
        self.edit.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.edit.setFixedWidth(self.fontMetrics().horizontalAdvance("0" * (6 if whole else 9)))
        self.edit.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
        self.edit.setContextMenuPolicy(Qt.ContextMenuPolicy.NoContextMenu)
        self.edit.returnPressed.connect(self._entered)
        self.less, self.more = Button("−", "small"), Button("+", "small")
        self.less.clicked.connect(lambda: self._stepped(-1))
        self.more.clicked.connect(lambda: self._stepped(1))
        row = QHBoxLayout(self)
        row.setContentsMargins(0, 0, 0, 0)
        row.setSpacing(2)
        for widget in (self.less, self.edit, self.more):
            row.addWidget(widget)

    def show_values(self, low: float, high: float) -> None:
        """Show the values in force. Values that differ are shown as a range, with no stepping."""
        if time.monotonic() - self._asked_at < _ECHO_SECONDS:
            return
        self._value = float(f"{low:.7g}") if low == high else None
        self.less.setEnabled(low == high)
        self.more.setEnabled(low == high)
        text = figure(low, 4) if low == high else f"{figure(low, 2)}–{figure(high, 2)}"
        if not self.edit.hasFocus() and text != self.edit.text():
            self.edit.setText(text)
            self.edit.setCursorPosition(0)

    def echo(self, value: float) -> None:
        """Show a value that has been sent, and step on from it."""
        self._asked_at = -math.inf
        self.show_values(value, value)
        self._asked_at = time.monotonic()

    def _entered(self) -> None:
        try:
            value = float(self.edit.text().replace(",", "."))
        except ValueError:
            return
        self.edit.clearFocus()
        self.asked.emit(value)

    def _stepped(self, direction: int) -> None:
        if self._value is not None:
            value = round(self._value + direction * self._step, 9)
            # A step stops at zero: beyond it, a loop gain reverses the feedback.
            self.asked.emit(max(value, 0) if self._value >= 0 else min(value, 0))
