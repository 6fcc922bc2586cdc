"""What a model makes of a visit before it writes: the evidence, the scan's tokens and the probabilities."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn

from hippofed_model.clinical.evidence import Evidence, describe, scan_evidence
from hippofed_model.example import Example, View
from hippofed_model.networks.diagnosis import DiagnosisHead
from hippofed_model.networks.encoders import ScanTokens
from hippofed_model.statistics import Statistics


class EncodesScans(Protocol):
    """A network that turns overviews into a cube of `side` tokens a side."""

    width: int
    side: int

    def __call__(self, overview_BXYZ: Tensor, /) -> ScanTokens: ...

    def last_layer(self) -> list[nn.Module]: ...

    def parameters(self) -> Iterator[nn.Parameter]: ...


@dataclass
class Reading:
    """What the model makes of a batch before it writes. Rows without a scan hold zeros."""

    examples: Sequence[Example]
    evidence: list[list[Evidence]]
    features_BF: Tensor
    has_scan_B: Tensor
    scan: ScanTokens
    table_logits_BA: Tensor
    scan_logits_BA: Tensor


class Reader(nn.Module):
    def __init__(self, statistics: Statistics, scan_encoder: EncodesScans) -> None:
        super().__init__()
        self.statistics = statistics
        self.scan_encoder = scan_encoder
        self.diagnosis = DiagnosisHead(statistics, scan_encoder.side**3, scan_encoder.width)

    @property
    def device(self) -> torch.device:
        return self.diagnosis.mix.device

    def views(self, examples: Sequence[Example], name: View) -> Tensor:
        return torch.stack([example.scan.view(name) for example in examples if example.scan]).to(self.device)

    def read(self, examples: Sequence[Example]) -> Reading:
        features = np.stack([self.statistics.features(example.visit) for example in examples])
        features_BF = torch.from_numpy(features).to(self.device)
        has_scan_B = torch.tensor([example.scan is not None for example in examples], device=self.device)
        blank_BTD = features_BF.new_zeros(len(examples), self.scan_encoder.side**3, self.scan_encoder.width)
        scan = ScanTokens(blank_BTD, blank_BTD)
        cells_BA = features_BF.new_zeros(len(examples), len(self.diagnosis.prior_A))
        if has_scan_B.any():
            overview_NXYZ, rows_N = self.views(examples, "overview"), has_scan_B.nonzero()[:, 0]
            scan = ScanTokens(*(blank_BTD.index_copy(0, rows_N, part) for part in self.scan_encoder(overview_NXYZ)))
            cells_BA = cells_BA.index_copy(0, rows_N, self.diagnosis.from_cells(overview_NXYZ))
        scan_logits_BA = (self.diagnosis.from_scan(scan.trunk) + cells_BA) * has_scan_B[:, None]

        evidence = [describe(example.visit, self.statistics) for example in examples]
        for items, example, suspicious in zip(evidence, examples, self._suspicious(scan_logits_BA), strict=True):
            if example.scan:
                items.append(scan_evidence(suspicious, self.statistics))
        table_logits_BA = self.diagnosis.from_table(features_BF)
        return Reading(examples, evidence, features_BF, has_scan_B, scan, table_logits_BA, scan_logits_BA)

    def log_probabilities(self, reading: Reading) -> Tensor:
        return self.diagnosis.log_probabilities(reading.table_logits_BA, reading.scan_logits_BA, self.diagnosis.mix)

    def _suspicious(self, scan_logits_BA: Tensor) -> list[bool | None]:
        """Whether each scan lowers the odds of CN; None if scans did not help on validation people."""
        if "CN" not in self.statistics.answers or not self.diagnosis.mix[1]:
            return [None] * len(scan_logits_BA)
        normal = self.statistics.answers.index("CN")
        given_scan_B = (self.diagnosis.prior_A + scan_logits_BA).log_softmax(-1)[:, normal]
        return list((given_scan_B < self.diagnosis.prior_A[normal]).tolist())
