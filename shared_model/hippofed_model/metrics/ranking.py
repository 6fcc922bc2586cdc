"""How well each sentence's evidence is ranked."""

import numpy as np

from hippofed_model.sums import Array

RANKINGS = ("recall_at_1", "recall_at_3", "map")


def ranking_scores(similarity_SE: Array, linked_SE: Array) -> dict[str, float]:
    """Average over the sentences that have a link. Recall at k asks whether any of them is among the first k."""
    order_SE = np.argsort(-similarity_SE, axis=1, kind="stable")
    hits_SE = np.take_along_axis(linked_SE, order_SE, axis=1)[linked_SE.any(1)]
    if not len(hits_SE):
        return {}
    precision_SE = hits_SE.cumsum(1) / np.arange(1, hits_SE.shape[1] + 1)
    scores = (hits_SE[:, :1].any(1), hits_SE[:, :3].any(1), (precision_SE * hits_SE).sum(1) / hits_SE.sum(1))
    return {name: float(values.mean()) for name, values in zip(RANKINGS, scores, strict=True)}
