"""Explanations by their definitions, slowly, against which the quick ones are tested and timed."""

from itertools import product
from math import comb

import numpy as np
import torch
from torch.nn import functional

from hippofed_model.networks.classifiers import STEM_LAG


def exact_shapley(network, scan_D, features_F):
    """Average each measure's marginal contribution over every coalition. Return (measures, answers)."""
    count = len(features_F)
    coalitions = list(product((0, 1), repeat=count))
    probabilities = network(scan_D[None], torch.tensor(coalitions) * features_F).double().softmax(1).numpy()
    worth = dict(zip(coalitions, probabilities, strict=True))
    return np.array(
        [
            sum(
                (worth[(*others[:n], 1, *others[n + 1 :])] - worth[others]) / (count * comb(count - 1, sum(others)))
                for others in coalitions
                if not others[n]
            )
            for n in range(count)
        ]
    )


def plain_score_cam(question):
    """Wang et al.'s Score-CAM: one whole forward pass for each channel."""
    scan = question.scan_XYZ[None]
    activations = question.encoder.activations(scan)[0]
    grid = functional.affine_grid(torch.eye(3, 4)[None], [1, *scan.shape], align_corners=False)
    grid += 2 * STEM_LAG / scan.shape[1]
    scores = []
    for channel in activations:
        mask = (channel - channel.min()) / (channel.max() - channel.min()).clamp(min=1e-30)
        mask = functional.grid_sample(mask[None, None], grid, padding_mode="border", align_corners=False)[0]
        scores.append(question.score(question.encoder.activations(scan * mask)))
    return (torch.cat(scores).softmax(0)[:, None, None, None] * activations).sum(0)
