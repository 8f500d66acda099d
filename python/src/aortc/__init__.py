"""Streams, loops and telemetry of aortc, a real-time controller for adaptive optics."""

from aortc._library import Error, InputError, library_version
from aortc.aot import export_aot, to_aot
from aortc.commission import basis, mask, measure, pinv
from aortc.loop import Loop, SettingsWarning
from aortc.night import Night
from aortc.quality import ImageQuality, image_quality
from aortc.report import plot_report
from aortc.spectra import Spectra, power_spectra
from aortc.stream import FrameInfo, Stream
from aortc.telemetry import DamageWarning, Telemetry
from aortc.vibration import vibration_filter

__all__ = [
    "DamageWarning",
    "Error",
    "FrameInfo",
    "ImageQuality",
    "InputError",
    "Loop",
    "Night",
    "SettingsWarning",
    "Spectra",
    "Stream",
    "Telemetry",
    "basis",
    "export_aot",
    "image_quality",
    "library_version",
    "mask",
    "measure",
    "pinv",
    "plot_report",
    "power_spectra",
    "to_aot",
    "vibration_filter",
]
