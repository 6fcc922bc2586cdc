"""Named arrays that add up: the one form in which sites report updates, statistics and scores."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hippofed_model.errors import HippofedError

Array = NDArray[Any]
Sums = dict[str, Array]


def total(parts: Iterable[Mapping[str, Array]]) -> Sums:
    """Add parts name by name, holding one at a time. Masked words wrap around, as they must."""
    result: Sums | None = None
    for part in parts:
        if result is None:
            result = {
                name: array.astype(array.dtype if array.dtype.kind == "u" else np.float64)
                for name, array in part.items()
            }
            continue
        if {name: array.shape for name, array in part.items()} != {name: a.shape for name, a in result.items()}:
            raise HippofedError("Sites sent arrays of different shapes. Check that all run the same hippofed version.")
        for name, array in part.items():
            result[name] += array
    return result or {}


def fraction(pair: Array) -> float | None:
    """Return a summed (numerator, denominator) as their ratio, or None if nothing was counted."""
    return float(pair[0] / pair[1]) if pair[1] > 0 else None
