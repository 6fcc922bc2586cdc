"""Randomness from the operating system. Torch's generator has a 32-bit seed, which could be found by trying all."""

import math
import os
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from hippofed_model.sums import Array


def uniform(count: int) -> Tensor:
    """Return values strictly between 0 and 1."""
    return torch.from_numpy(((np.frombuffer(os.urandom(8 * count), np.uint64) >> 12) + 0.5) / 2**52)


def gaussian(shape: Sequence[int]) -> Tensor:
    normal: Tensor = torch.special.ndtri(uniform(math.prod(shape)))
    return normal.view(tuple(shape))


def noised_sum(parts: Iterable[Array], shape: Sequence[int], bound: float, multiplier: float) -> Array:
    """Add one part per person, each cut to length `bound`, and noise in proportion to that bound."""
    total: Array = bound * multiplier * gaussian(shape).numpy()
    for part in parts:
        if np.isfinite(length := np.linalg.norm(part)) and length:
            total += part * min(1, bound / length)
    return total
