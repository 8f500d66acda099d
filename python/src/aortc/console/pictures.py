"""Cameras, slopes and mirrors."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pyqtgraph as pg
from numpy.typing import NDArray
from pyqtgraph.GraphicsScene.mouseEvents import MouseClickEvent
from PySide6.QtCore import QPointF, QRectF, Qt, Signal
from PySide6.QtGui import QResizeEvent
from PySide6.QtWidgets import QGraphicsItem, QGridLayout, QWidget

from aortc.console import theme
from aortc.console.instrument import Floats, Instrument, Windows
from aortc.console.theme import Line, Panel, figure
from aortc.console.watch import Picture

PictureOf = Callable[[str], Picture]

_TILES_PER_TICK = 4
_MOST_TILES_WITH_SLOPES_APART = 4


def _colours(*stops: str) -> NDArray[np.uint8]:
    table = pg.ColorMap(np.linspace(0, 1, len(stops)), list(stops)).getLookupTable(nPts=256)
    return np.asarray(table, np.uint8)


_CAMERA_COLOURS = _colours("#07090d", "#4c5a70", "#a9b6c9", "#f4f7fb")
_MIRROR_COLOURS = _colours("#a8dcff", "#2f7cc2", "#2b3038", "#b8702a", "#ffdf9e")


def _as_image(values: NDArray[Any]) -> NDArray[Any]:
    return np.atleast_2d(values[0] if values.ndim == 3 else values)


def _round_down(value: float) -> float:
    """Round down to 1, 2 or 5 times a power of ten."""
    power = 10.0 ** math.floor(math.log10(value))
    return max((step for step in (2, 5) if step * power <= value), default=1) * power


def _segments(colour: theme.Colour) -> pg.PlotCurveItem:
    item = pg.PlotCurveItem(pen=pg.mkPen(colour), connect="pairs", skipFiniteCheck=True)
    item.setSegmentedLineMode("on")
    return item


class Tile(Panel):
    """A picture with a caption. The wheel zooms, and the pointer reads a value."""

    double_clicked = Signal()

    def __init__(self, title: str) -> None:
        self.view = pg.GraphicsView(background=theme.PANEL)
        super().__init__(title, self.view)
        self.box = pg.ViewBox(lockAspect=True, enableMenu=False, defaultPadding=0)
        self.box.disableAutoRange()
        self.view.setCentralItem(self.box)
        self.view.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.view.scene().sigMouseClicked.connect(self._clicked)
        self.view.scene().sigMouseMoved.connect(self._pointed)
        self.box.sigResized.connect(self._show_all)
        self.image = pg.ImageItem(axisOrder="row-major")
        self.box.addItem(self.image)
        self.caption = Line(style="dim")
        self.column.addWidget(self.caption)
        self._extent = QRectF(0, 0, 1, 1)
        self._pointer = QPointF(-1, -1)

    def refresh(self, instrument: Instrument, picture_of: PictureOf, closed: bool) -> None:
        raise NotImplementedError

    def set_extent(self, extent: QRectF, *, square_pixels: bool = True) -> None:
        if extent != self._extent:
            self._extent = extent
            self.box.setAspectLocked(square_pixels)
            self._show_all()

    def show_image(
        self, values: NDArray[Any], low: float, high: float, colours: NDArray[np.uint8]
    ) -> None:
        with np.errstate(all="ignore"):
            shades = (values.astype(np.float32) - low) * (255.9 / ((high - low) or 1))
            pixels = np.fmin(np.fmax(shades, 0), 255).astype(np.uint8)
        self.image.setImage(pixels, autoLevels=False, levels=None, lut=colours)
        height, width = values.shape
        self.set_extent(QRectF(0, 0, width, height), square_pixels=min(width, height) > 1)

    def pointed_value(self, values: NDArray[Any]) -> str:
        x, y = math.floor(self._pointer.x()), math.floor(self._pointer.y())
        inside = self.view.underMouse() and 0 <= y < len(values) and 0 <= x < values.shape[1]
        return f"x {x}, y {y}: {figure(float(values[y, x]), 4)}" if inside else ""

    def _show_all(self, *_: object) -> None:
        self.box.setRange(self._extent, padding=0.01)

    def _pointed(self, place: QPointF) -> None:
        self._pointer = self.box.mapSceneToView(place)

    def _clicked(self, event: MouseClickEvent) -> None:
        if event.double():
            self._show_all()
            self.double_clicked.emit()


class SensorTile(Tile):
    """A camera with its subapertures, its slopes as arrows, or both."""

    def __init__(self, title: str, place: int, *, camera: bool, slopes: bool) -> None:
        super().__init__(title)
        self._place, self._has_camera, self._has_slopes = place, camera, slopes
        self.outlines = _segments((98, 207, 154, 75) if camera else theme.RAISED)
        self.outlines.setCacheMode(QGraphicsItem.CacheMode.DeviceCoordinateCache)
        self.arrows = _segments(theme.DISTURBANCE if camera else theme.RESIDUAL)
        self.box.addItem(self.outlines)
        self.box.addItem(self.arrows)
        self._windows: Windows | None = None
        self._drawn: tuple[Picture | None, Picture | None] = (None, None)
        self._frames = 0
        self._levels = (0.0, 0.0)
        self._largest_rms = 0.0
        self._camera_text = self._slopes_text = ""

    def refresh(self, instrument: Instrument, picture_of: PictureOf, closed: bool) -> None:
        sensor = instrument.sensors[self._place]
        if sensor.windows is not self._windows:
            self._windows = sensor.windows
            self._draw_outlines()
        camera = picture_of(sensor.camera) if self._has_camera else None
        slopes = picture_of(sensor.slopes) if self._has_slopes and sensor.slopes else None
        pointed = ""
        if camera and camera.values is not None:
            pointed = self.pointed_value(_as_image(camera.values))
            if camera is not self._drawn[0]:
                self._draw_camera(_as_image(camera.values))
        if slopes and slopes.values is not None and slopes is not self._drawn[1]:
            self._draw_arrows(slopes.values)
        self._drawn = (camera, slopes)
        shown = camera or slopes
        self.set_stale(shown.staleness() if shown else "")
        # Old arrows must not lie on a live camera's picture.
        old_arrows = bool(camera and slopes and slopes.staleness())
        self.arrows.setVisible(not old_arrows)
        texts = ("slopes are stale" if old_arrows else self._slopes_text, self._camera_text)
        self.caption.setText(pointed or "  ·  ".join(filter(None, texts)))

    def _draw_outlines(self) -> None:
        if self._windows is None:
            self.outlines.clear()
            return
        corners, size = self._windows.corners, self._windows.size
        sides = np.array([[0, 0, 1, 0], [0, 1, 1, 1], [0, 0, 0, 1], [1, 0, 1, 1]]) * np.tile(
            size, 2
        )
        # Neighbours share sides, which would be brighter if they were drawn twice.
        ends = np.unique((np.tile(corners, 2)[:, None] + sides).reshape(-1, 4), axis=0)
        self.outlines.setData(*ends.reshape(-1, 2).T)
        if not self._has_camera:
            self.set_extent(QRectF(*corners.min(axis=0), *(np.ptp(corners, axis=0) + size)))

    def _draw_camera(self, values: NDArray[Any]) -> None:
        if self._frames % 5 == 0:
            finite = values[np.isfinite(values)].astype(np.float32)
            if finite.size:
                # The scale ignores hot pixels, and adapts slowly so that a loss of light shows.
                low, high = map(float, np.percentile(finite, (1, 99.9)))
                self._levels = (low, max(high, high + 0.9 * (self._levels[1] - high)))
                height, width = values.shape
                self._camera_text = f"{width}×{height}  ·  peak {figure(float(finite.max()))}"
        self._frames += 1
        self.show_image(values, *self._levels, _CAMERA_COLOURS)

    def _draw_arrows(self, vector: NDArray[Any]) -> None:
        windows = self._windows
        slopes = windows.slopes(vector) if windows else None
        if windows is None or slopes is None:
            self.arrows.clear()
            return
        slopes = np.where(np.isfinite(slopes), slopes, 0)
        rms = math.sqrt(np.mean(slopes**2))
        # The scale follows slowly, so that the arrows are seen to shrink when the loop closes.
        self._largest_rms = max(rms, 0.997 * self._largest_rms, 1e-4)
        scale = _round_down(0.7 * windows.size.min() / self._largest_rms)
        starts = (windows.corners + windows.size / 2) @ (1, 1j)
        shafts = slopes @ (scale, 1j * scale)
        tips, barb = starts + shafts, 0.3 * np.exp(2.7j)
        points = np.column_stack(
            [starts, tips, tips, tips + shafts * barb, tips, tips + shafts * barb.conjugate()]
        ).ravel()
        self.arrows.setData(points.real, points.imag, antialias=len(slopes) <= 400)
        self._slopes_text = f"rms {rms:.3f} px  ·  arrows ×{figure(scale)}"


class MirrorTile(Tile):
    """A map, or bars for a mirror whose stream is a vector, with clipped actuators crossed."""

    def __init__(self, title: str, place: int) -> None:
        super().__init__(title)
        self._place = place
        self.bars = pg.PlotCurveItem(pen=theme.RESIDUAL, fillLevel=0, brush=(90, 176, 242, 70))
        self.limits = _segments(theme.DIM)
        self.marks = pg.ScatterPlotItem(symbol="x", pen=pg.mkPen("#ffffff"), brush="#ff2d2d")
        for item in (self.bars, self.limits, self.marks):
            self.box.addItem(item)
        self.alarm = self.add_key("", theme.ALARM)
        self.holding = self.add_key("holding", theme.NOTICE)
        self._drawn: tuple[Picture | None, object] = (None, None)
        self._reach = 0.0
        self._text = ""

    def refresh(self, instrument: Instrument, picture_of: PictureOf, closed: bool) -> None:
        mirror = instrument.mirrors[self._place]
        picture = picture_of(mirror.stream)
        # A mirror holds its shape, so an old picture of it is not stale.
        still = picture.staleness()
        self.set_stale(still if closed and not mirror.slow else picture.problem)
        self.holding.setVisible(bool(still) and not closed)
        if picture.values is None:
            return
        values = _as_image(picture.values)
        if picture is not self._drawn[0] or mirror is not self._drawn[1]:
            self._drawn = (picture, mirror)
            self._draw(values, *mirror.limits(values.size), mirror.clipped(values))
        pointed = self.pointed_value(values) if min(values.shape) > 1 else ""
        self.caption.setText(pointed or self._text)

    def _draw(self, values: NDArray[Any], low: Floats, high: Floats, clipped: NDArray[Any]) -> None:
        bounded = bool(np.isfinite(low).all() and np.isfinite(high).all())
        one_sided = bounded and (low.min() >= 0 or high.max() <= 0)
        centre = float(np.mean(low + high) / 2) if one_sided else 0.0
        shape = np.where(np.isfinite(values), values, centre).astype(float)
        peak = float(np.abs(shape - centre).max())
        self._reach = max(peak, 0.98 * self._reach, 1e-12)
        self._text = f"{figure(shape.min(), 2)} to {figure(shape.max(), 2)}"
        if bounded and (moving := low < high).any():
            used = np.abs(2 * shape.ravel() - low - high)[moving] / (high - low)[moving]
            self._text += f"  ·  {used.max():.0%} of stroke"
        count = int(clipped.sum())
        self.alarm.setText(f"{count} clipped" if count else "")
        is_map = min(shape.shape) > 1
        self.image.setVisible(is_map)
        self.bars.setVisible(not is_map)
        self.limits.setVisible(not is_map and bounded)
        if is_map:
            self.show_image(shape, centre - self._reach, centre + self._reach, _MIRROR_COLOURS)
            y, x = np.nonzero(clipped)
            size = min(max(0.7 * self.box.height() / len(shape), 6), 14)
            self.marks.setData(x + 0.5, y + 0.5, size=round(size))
            return
        vector, places = shape.ravel(), np.flatnonzero(clipped)
        edges = np.arange(vector.size + 1)
        self.bars.setData(edges, vector, stepMode="center", fillLevel=centre)
        self.marks.setData(places + 0.5, vector[places], size=12)
        reach = 5 * _round_down(self._reach) / 2
        bottom, top = (low.min(), high.max()) if bounded else (centre - reach, centre + reach)
        if bounded:
            ends = np.tile(np.repeat(edges, 2)[1:-1], 2)
            self.limits.setData(ends, np.repeat(np.concatenate([low, high]), 2))
        margin = 0.06 * float(top - bottom) or 1
        extent = QRectF(0, float(bottom) - margin, vector.size, float(top - bottom) + 2 * margin)
        self.set_extent(extent, square_pixels=False)


class Pictures(QWidget):
    """A tile for each sensor and mirror, as large as they fit. A double click enlarges one."""

    def __init__(self, instrument: Instrument) -> None:
        super().__init__()
        sensors, mirrors = instrument.sensors, instrument.mirrors
        with_slopes = [bool(sensor.slopes and sensor.windows) for sensor in sensors]
        apart = len(sensors) + sum(with_slopes) + len(mirrors) <= _MOST_TILES_WITH_SLOPES_APART
        self.tiles: list[Tile] = []
        for place, (sensor, slopes) in enumerate(zip(sensors, with_slopes, strict=True)):
            title = f"Camera {sensor.name}"
            self.tiles.append(SensorTile(title, place, camera=True, slopes=slopes and not apart))
            if slopes and apart:
                title = "Slopes" if len(sensors) == 1 else f"Slopes {sensor.name}"
                self.tiles.append(SensorTile(title, place, camera=False, slopes=True))
        self.tiles += [MirrorTile(f"Mirror {each.name}", i) for i, each in enumerate(mirrors)]
        self._grid = QGridLayout(self)
        self._grid.setContentsMargins(0, 0, 0, 0)
        self._grid.setSizeConstraint(QGridLayout.SizeConstraint.SetNoConstraint)
        self._enlarged: Tile | None = None
        self._turn = 0
        for tile in self.tiles:
            tile.setParent(self)
            tile.double_clicked.connect(self._enlarge)

    def refresh(self, instrument: Instrument, picture_of: PictureOf, closed: bool) -> None:
        """Many tiles take turns, so that a large instrument costs no more than a small one."""
        shown = [self._enlarged] if self._enlarged else self.tiles
        for _ in range(min(len(shown), _TILES_PER_TICK)):
            self._turn += 1
            shown[self._turn % len(shown)].refresh(instrument, picture_of, closed)

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._arrange()

    def _enlarge(self) -> None:
        tile = self.sender()
        self._enlarged = tile if isinstance(tile, Tile) and not self._enlarged else None
        self._arrange()

    def _arrange(self) -> None:
        shown = [self._enlarged] if self._enlarged else self.tiles

        def picture_size(columns: int) -> float:
            rows = math.ceil(len(shown) / columns)
            return min(self.width() / columns - 16, self.height() / rows - 50)

        columns = max(range(1, len(shown) + 1), key=picture_size, default=1)
        for tile in self.tiles:
            self._grid.removeWidget(tile)
            tile.setVisible(tile in shown)
        for place in range(len(self.tiles)):
            self._grid.setColumnStretch(place, int(place < columns))
            self._grid.setRowStretch(place, int(place * columns < len(shown)))
        for place, tile in enumerate(shown):
            self._grid.addWidget(tile, *divmod(place, columns))
