"""Probabilities from the inputs alone, before any prose.

On cohorts of a few hundred people a decoder adds no accuracy over a linear model of the z-scores, so that is what the
table gets. The scan has a head of its own, and the two opinions are added with weights chosen on validation people.

Under differential privacy no encoder could be learnt through the noise. The scan's head then reads a few coarse cells.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from hippofed_model.statistics import Statistics

Z_LIMIT = 5.0
CELLS, CELL_GAIN = 24, 6.0


class DiagnosisHead(nn.Module):
    prior_A: Tensor
    people_F: Tensor

    def __init__(self, statistics: Statistics, scan_tokens: int, scan_width: int) -> None:
        super().__init__()
        answers = max(1, len(statistics.answers))
        self.table_AF = nn.Parameter(torch.zeros(answers, len(statistics.measures)))
        self.table_bias_A = nn.Parameter(torch.zeros(answers))
        self.scan_ATD = nn.Parameter(torch.zeros(answers, scan_tokens, scan_width))
        self.cells_AC = nn.Parameter(torch.zeros(answers, CELLS))
        self.scan_bias_A = nn.Parameter(torch.zeros(answers))
        self.mix = nn.Parameter(torch.tensor([1.0, 0.5]))
        self._private = statistics.private
        people = dict.fromkeys(statistics.measures, 0.0)
        for key, scale in statistics.scales.items():
            people[key.partition("@")[0]] += scale.people
        self.register_buffer("people_F", torch.tensor(list(people.values())), persistent=False)
        self.register_buffer("prior_A", torch.tensor(statistics.priors or [1.0]).log(), persistent=False)

    def from_table(self, features_BF: Tensor) -> Tensor:
        """A missing measure, NaN, moves no logit."""
        return features_BF.nan_to_num(0).clamp(-Z_LIMIT, Z_LIMIT) @ self.table_AF.T + self.table_bias_A

    def from_scan(self, trunk_BTD: Tensor) -> Tensor:
        """Scans are aligned, so each patch gets weights of its own."""
        return torch.einsum("btd,atd->ba", trunk_BTD, self.scan_ATD) / trunk_BTD.shape[1] + self.scan_bias_A

    def from_cells(self, overview_BXYZ: Tensor) -> Tensor:
        """Read the means of 24 mm cells around the medial temporal lobes and ventricles, both sides together."""
        cells_BXYZ = functional.adaptive_avg_pool3d(overview_BXYZ[:, None], 8)[:, 0]
        both_BC = (cells_BXYZ + cells_BXYZ.flip(1))[:, 2:4, 2:6, 2:5].flatten(1) / 2
        return CELL_GAIN * both_BC @ self.cells_AC.T

    def learnt(self) -> list[nn.Parameter]:
        """Return the parameters that SFT trains."""
        return [self.table_AF, self.table_bias_A, self.cells_AC if self._private else self.scan_ATD, self.scan_bias_A]

    def penalty(self, features_BF: Tensor) -> Tensor:
        """A ridge penalty, shared among the people who have each measure, so a site without it never pulls on it."""
        return (~features_BF.isnan()).float() @ (self.table_AF.square().sum(0) / self.people_F)

    def log_probabilities(self, table_BA: Tensor, scan_BA: Tensor, mix: Tensor) -> Tensor:
        return (self.prior_A + mix[0] * table_BA + mix[1] * scan_BA).log_softmax(-1)
