"""Colours for a dark control room, and the small widgets that all panels share."""

from __future__ import annotations

from PySide6.QtCore import QSize, Qt
from PySide6.QtGui import QPainter, QPaintEvent
from PySide6.QtWidgets import (
    QApplication,
    QFrame,
    QHBoxLayout,
    QLabel,
    QPushButton,
    QSizePolicy,
    QVBoxLayout,
    QWidget,
)

Colour = str | tuple[int, int, int, int]

LARGEST_WINDOW = QSize(1920, 1080)

BACKGROUND, PANEL, RAISED, LINE = "#0c0f14", "#151a22", "#222a36", "#323c4b"
TEXT, DIM = "#d5dbe5", "#8a95a6"
RESIDUAL, DISTURBANCE, GAIN, FLUX = "#5ab0f2", "#e9a04b", "#62cf9a", "#d8c877"
LATENCY, NOTICE, ALARM = "#b69cf0", "#f3c15f", "#ff5d5d"
# The text and the ground of each tone.
TONES = {
    "good": ("#6fe0a0", "#12301f"),
    "plain": ("#8ec5ff", "#14283d"),
    "notice": (NOTICE, "#352a11"),
    "alarm": ("#ffffff", "#9c1f27"),
    "idle": (DIM, "#1b212b"),
}

_TONE_STYLE = "".join(
    f'#toned[tone="{tone}"] {{ background: {ground}; border-radius: 5px; }}'
    f'#toned[tone="{tone}"] QLabel {{ color: {text}; }}'
    for tone, (text, ground) in TONES.items()
)
_STYLE = f"""
QWidget {{ color: {TEXT}; }}
#window {{ background: {BACKGROUND}; }}
#panel {{ background: {PANEL}; border-radius: 5px; }}
#title {{ font-weight: bold; }}
#dim {{ color: {DIM}; }}
#figure {{ font-size: 13pt; }}
#state {{ font-size: 21pt; font-weight: bold; }}
#reason {{ font-size: 12pt; }}
#veil {{ background: rgba(21, 26, 34, 185); }}
#excuse {{ background: {BACKGROUND}; border-radius: 4px; padding: 5px 9px; color: {DIM}; }}
QSplitter::handle {{ background: {BACKGROUND}; }}
QPushButton {{ background: {RAISED}; border: 1px solid {LINE}; border-radius: 4px; padding: 6px; }}
QPushButton:hover {{ border-color: {DIM}; }}
QPushButton:pressed, QPushButton:checked {{ background: {LINE}; }}
QPushButton:disabled, QLineEdit:disabled {{ color: #566072; }}
#small {{ padding: 1px 6px; }}
#open {{ background: #4a1a1f; border-color: #b5434a; font-size: 13pt; font-weight: bold;
         padding: 10px; }}
#open:hover {{ background: #6b2027; }}
QLineEdit {{ background: {BACKGROUND}; border: 1px solid {LINE}; border-radius: 3px; }}
QLineEdit:focus {{ border-color: {NOTICE}; }}
QTextEdit {{ background: {PANEL}; color: {DIM}; border: none; border-radius: 5px; }}
QScrollArea, #scrolled {{ background: transparent; border: none; }}
QScrollBar {{ background: {PANEL}; width: 8px; }}
QScrollBar::handle {{ background: {LINE}; border-radius: 4px; min-height: 16px; }}
QScrollBar::add-line, QScrollBar::sub-line {{ height: 0; }}
QScrollBar::add-page, QScrollBar::sub-page {{ background: none; }}
{_TONE_STYLE}
#toned[chosen="true"] {{ border: 1px solid {TEXT}; }}
#figure[notable="true"], #excuse[notable="true"] {{ color: {NOTICE}; font-weight: bold; }}
"""


def application() -> QApplication:
    """The process's one QApplication, with the console's look."""
    existing = QApplication.instance()
    if isinstance(existing, QApplication):
        return existing
    created = QApplication(["aortc-console"])
    created.setStyle("Fusion")
    font = created.font()
    font.setPointSize(10 if created.primaryScreen().size().height() >= 1000 else 9)
    created.setFont(font)
    created.setStyleSheet(_STYLE)
    return created


def mark(widget: QWidget, name: str, value: str | bool) -> None:
    """Set a property that the style sheet selects by."""
    if widget.property(name) != value:
        widget.setProperty(name, value)
        for each in (widget, *widget.findChildren(QLabel)):
            each.style().unpolish(each)
            each.style().polish(each)
        widget.update()


def figure(value: float | None, digits: int = 3) -> str:
    """A number for people: no exponent in the usual range, and a dash where there is none."""
    if value is None or value != value:
        return "–"
    if 10**digits <= abs(value) + 0.5 < 1e6:
        return f"{value:.0f}"
    return f"{value:.{digits}g}".replace("e+0", "e").replace("e-0", "e-")


class Text(QLabel):
    """Plain text, always: names and errors come from users, and must not be taken for HTML."""

    def __init__(self, text: str = "", style: str = "", *, wrap: bool = False) -> None:
        super().__init__()
        self.setTextFormat(Qt.TextFormat.PlainText)
        self.setObjectName(style)
        self.setWordWrap(wrap)
        self.setText(text)
        if wrap:
            self.setMinimumWidth(1)


class Line(Text):
    """One line that takes the room it is given, and ends in dots where that is too little."""

    def __init__(self, text: str = "", style: str = "", *, right: bool = False) -> None:
        super().__init__(text, style)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        if right:
            self.setAlignment(Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)

    def paintEvent(self, event: QPaintEvent) -> None:
        text = self.fontMetrics().elidedText(self.text(), Qt.TextElideMode.ElideRight, self.width())
        with QPainter(self) as painter:
            painter.drawText(self.rect(), self.alignment() | Qt.TextFlag.TextSingleLine, text)


class Button(QPushButton):
    """A button that takes no focus, so that a stray Space or Enter cannot press it."""

    def __init__(self, text: str, style: str = "") -> None:
        super().__init__(text)
        self.setObjectName(style)
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)


class Panel(QFrame):
    """A titled box around a view, with a veil that can say why the view is out of date."""

    def __init__(self, title: str, view: QWidget) -> None:
        super().__init__()
        self.setObjectName("panel")
        self.title = Line(title, "title")
        self.header = QHBoxLayout()
        self.header.setSpacing(8)
        self.header.addWidget(self.title, 1)
        self.column = QVBoxLayout(self)
        self.column.setContentsMargins(8, 5, 8, 5)
        self.column.setSpacing(2)
        self.column.addLayout(self.header)
        self.column.addWidget(view, 1)
        view.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Ignored)
        self.veil = QFrame()
        self.veil.setObjectName("veil")
        self.veil.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)
        self.excuse = Text(style="excuse", wrap=True)
        self.excuse.setAlignment(Qt.AlignmentFlag.AlignCenter)
        middle = QVBoxLayout(self.veil)
        middle.setContentsMargins(0, 0, 0, 0)
        middle.addStretch()
        middle.addWidget(self.excuse)
        middle.addStretch()
        cover = QVBoxLayout(view)
        cover.setContentsMargins(0, 0, 0, 0)
        cover.addWidget(self.veil)
        self.veil.hide()

    def add_key(self, name: str, colour: str) -> Text:
        """Name a curve in the header."""
        key = Text(name)
        key.setStyleSheet(f"color: {colour};")
        self.header.addWidget(key)
        return key

    def set_veil(self, text: str, *, notable: bool = False) -> None:
        self.excuse.setText(text)
        mark(self.excuse, "notable", notable)
        self.veil.setVisible(bool(text))

    def set_stale(self, why: str) -> None:
        self.set_veil(f"STALE: {why}" if why else "", notable=True)
