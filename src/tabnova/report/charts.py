"""Axes, series and pixel coordinates of the report's charts, which `templates/chart.html` renders as SVG."""

import math
from dataclasses import dataclass
from typing import ClassVar, Literal, Self

import numpy as np

type TickFormat = Literal["number", "percent", "integer"]

_AXIS_MARGIN = 0.04  # as a fraction of the range of the values
_CONSTANT_AXIS_MARGIN = 0.1  # as a fraction of the value, if all values are equal
_MAX_TICK_INTERVALS = 6
_TICK_TOLERANCE = 1e-9  # keeps a tick at the axis's upper limit despite rounding
# (minimum magnitude, divisor, suffix). Values below 10,000, such as years, are not abbreviated.
_TICK_SUFFIXES = ((1e9, 1e9, "B"), (1e6, 1e6, "M"), (1e4, 1e3, "k"))
_MAX_ABBREVIATED_TICK = 1e13


@dataclass(frozen=True)
class Axis:
    """A linear axis from `low` to `high`."""

    title: str
    low: float
    high: float
    tick_format: TickFormat = "number"

    @classmethod
    def from_values(cls, title: str, values: np.ndarray, tick_format: TickFormat = "number") -> Self:
        """Return an axis that spans the finite values, with a margin."""
        values = values[np.isfinite(values)]
        low = float(values.min())
        high = float(values.max())
        margin = (high - low) * _AXIS_MARGIN or abs(high) * _CONSTANT_AXIS_MARGIN or 1.0
        return cls(title, low - margin, high + margin, tick_format)

    def compute_ticks(self) -> list[tuple[float, str]]:
        """Return the value and the label of each tick. The step is 1, 2 or 5 times a power of ten."""
        min_step = (self.high - self.low) / _MAX_TICK_INTERVALS
        magnitude = 10 ** math.floor(math.log10(min_step))
        step = next(factor * magnitude for factor in (1, 2, 5, 10) if factor * magnitude >= min_step)
        if self.tick_format == "integer":
            step = max(step, 1)
        first_index = math.ceil(self.low / step)
        last_index = math.floor(self.high / step + _TICK_TOLERANCE)
        return [(step * index, self._format_tick(step * index)) for index in range(first_index, last_index + 1)]

    def normalize(self, values: np.ndarray | float) -> np.ndarray:
        """Map the axis's range to [0, 1]."""
        return (np.asarray(values) - self.low) / (self.high - self.low)

    def _format_tick(self, value: float) -> str:
        if self.tick_format == "percent":
            return f"{100 * value:.4g}%"
        for min_magnitude, divisor, suffix in _TICK_SUFFIXES:
            if min_magnitude <= abs(value) < _MAX_ABBREVIATED_TICK:
                return f"{value / divisor:.6g}{suffix}"
        return f"{value:.6g}"


@dataclass(frozen=True)
class Series:
    """Points to plot. `style` is also the series's CSS class."""

    style: Literal["line", "line-markers", "scatter", "reference"]
    x: np.ndarray
    y: np.ndarray
    label: str = ""  # in the legend


@dataclass(frozen=True)
class Chart:
    """Series on a pair of axes."""

    x_axis: Axis
    y_axis: Axis
    series: list[Series]

    # The size of the image, and the edges of the plot area inside it, in pixels.
    width: ClassVar[int] = 440
    height: ClassVar[int] = 280
    left: ClassVar[int] = 62
    right: ClassVar[int] = width - 16
    top: ClassVar[int] = 10
    bottom: ClassVar[int] = height - 44

    def to_pixel_x(self, values: np.ndarray | float) -> np.ndarray:
        """Convert values on the x axis to pixels from the left edge."""
        return np.round(self.left + self.x_axis.normalize(values) * (self.right - self.left), 1)

    def to_pixel_y(self, values: np.ndarray | float) -> np.ndarray:
        """Convert values on the y axis to pixels from the top edge."""
        return np.round(self.bottom - self.y_axis.normalize(values) * (self.bottom - self.top), 1)

    def to_pixel_points(self, series: Series) -> list[tuple[float, float]]:
        """Return the pixel coordinates of the points whose y is finite."""
        is_finite = np.isfinite(series.y)
        x = self.to_pixel_x(series.x[is_finite])
        y = self.to_pixel_y(series.y[is_finite])
        return list(zip(x.tolist(), y.tolist(), strict=True))
