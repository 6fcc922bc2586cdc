"""From the weighted mean of the sites' updates to the next round's weights."""

import numpy as np

from hippofed_model.plan import Aggregation
from hippofed_model.sums import Array

MOMENTUM, SECOND_MOMENTUM, ADAPTIVITY = 0.9, 0.99, 1e-3


def aggregate(weights: Array, update: Array, moments: Array | None, method: Aggregation) -> tuple[Array, Array | None]:
    """Return the new weights and FedAdam's moments (Reddi et al. 2021). `update`, which can be gigabytes, is reused.

    FedProx differs from FedAvg only at the sites.
    """
    if method.method == "fedadam":
        first, second = (0, ADAPTIVITY**2) if moments is None else moments
        first = MOMENTUM * first + (1 - MOMENTUM) * update
        second = SECOND_MOMENTUM * second + (1 - SECOND_MOMENTUM) * update**2
        update = method.server_learning_rate * first / (np.sqrt(second) + ADAPTIVITY)
        moments = np.array([first, second], dtype=np.float32)
    update += weights
    return update.astype(np.float32), moments
