"""How far each measure moved each diagnosis's probability, by SHAP and by Integrated Gradients.

Both start from the average training person, who is 0 on every measure, so no record has to travel with the model as a
background sample. A missing measure stands at that average, and so gets exactly nothing. The scan is held as it is.

Shapes: B visits, F measures, A answers, D embedding.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from hippofed_model.networks.classifiers import Classifier
from hippofed_model.sums import Array

STEPS = 64
METHODS = ("shap", "integrated_gradients")


def attributions(network: Classifier, scan_BD: Tensor, features_BF: Tensor, coalitions: int) -> dict[str, Array]:
    """Return (visits, measures, answers), by method."""
    found = shap_values(network, scan_BD, features_BF, coalitions), integrated_gradients(network, scan_BD, features_BF)
    return dict(zip(METHODS, found, strict=True))


@torch.no_grad()
def shap_values(network: Classifier, scan_BD: Tensor, features_BF: Tensor, coalitions: int) -> Array:
    """Kernel SHAP, which gives the exact Shapley values whenever it can afford every coalition."""
    from shap import KernelExplainer

    def explain(scan_D: Tensor, features_F: Array) -> Array:
        def probabilities(rows: Array) -> Array:
            logits_BA: Tensor = network(scan_D[None], scan_D.new_tensor(rows))
            return logits_BA.cpu().double().softmax(1).numpy()

        explainer = KernelExplainer(probabilities, np.zeros((1, len(features_F))))
        with _seeded_numpy():
            # By default shap keeps only ten measures.
            values_FA = explainer.shap_values(features_F, nsamples=coalitions + 2 * len(features_F), l1_reg=False)
        return np.asarray(values_FA)

    return np.stack([explain(*pair) for pair in zip(scan_BD, features_BF.cpu().double().numpy(), strict=True)])


def integrated_gradients(network: Classifier, scan_BD: Tensor, features_BF: Tensor) -> Array:
    from captum.attr import IntegratedGradients

    method = IntegratedGradients(lambda features, scans: network(scans, features).softmax(1))
    by_answer = [
        method.attribute(features_BF, target=answer, additional_forward_args=scan_BD, n_steps=STEPS)
        for answer in range(network.head.out_features)
    ]
    return torch.stack(by_answer, dim=2).detach().cpu().double().numpy()


@contextmanager
def _seeded_numpy() -> Iterator[None]:
    """shap draws from NumPy's global generator, and a patient's explanation should not change between two looks."""
    state = np.random.get_state()
    np.random.seed(0)
    try:
        yield
    finally:
        np.random.set_state(state)
