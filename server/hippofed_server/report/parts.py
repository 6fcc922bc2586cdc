"""What a run report is made of. Each table is also written as CSV, and each chart as SVG, under its `name`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from matplotlib.figure import Figure

Cell = str | int | float | None


@dataclass(frozen=True)
class Table:
    name: str
    caption: str
    headings: Sequence[str]
    rows: Sequence[Sequence[Cell]]


@dataclass(frozen=True)
class Chart:
    """`draw` fills an empty figure of `inches`."""

    name: str
    caption: str
    draw: Callable[[Figure], None]
    inches: tuple[float, float] = (9, 3.2)


@dataclass(frozen=True)
class Section:
    """A string among the parts is a paragraph."""

    title: str
    parts: Sequence[str | Table | Chart]


def with_interval(value: float | None, interval: Sequence[float] | None) -> str | None:
    if value is None:
        return None
    return f"{value:.3f}" + (f" ({interval[0]:.3f} to {interval[1]:.3f})" if interval else "")


def shown(cell: Cell) -> str:
    if isinstance(cell, float) and 0 < cell < 0.0005:
        return "<0.001"
    return "-" if cell is None else f"{cell:.3f}" if isinstance(cell, float) else str(cell)
