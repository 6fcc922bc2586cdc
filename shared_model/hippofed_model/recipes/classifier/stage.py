"""One network of the grid: what it reads of a visit, and how it trains (class-weighted cross-entropy).

Departures: two classes take a softmax of two logits, which equals the paper's sigmoid of one. A label that names
several of the classes (Impaired) counts for their summed probability. A fusion model also trains on visits that have
only a scan or only measures.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from hippofed_model import space
from hippofed_model.example import Example
from hippofed_model.finding import Prediction
from hippofed_model.metrics.tasks import TASKS
from hippofed_model.networks.classifiers import Classifier
from hippofed_model.networks.diagnosis import Z_LIMIT
from hippofed_model.plans.classifier import Cell, ClassifierPlan
from hippofed_model.recipes.base import Draw, Stage
from hippofed_model.statistics import Statistics
from hippofed_model.sums import Array
from hippofed_model.visit import CLASSES, compatible

THRESHOLD_HASTE = 15


class ClassifierStage(Stage):
    """A network, with the measures that it reads and the diagnoses that it answers."""

    def __init__(self, cell: Cell, measures: list[str], plan: ClassifierPlan, statistics: Statistics) -> None:
        self.name, self.cell, self.measures = cell.name, cell, measures
        self.answers = list(TASKS[cell.pair]) if cell.pair else statistics.answers
        self.network = Classifier(cell.model, len(measures), len(self.answers), plan.encoder, plan.explanations.block)
        super().__init__(plan.schedules[cell.name], dict(self.network.named_parameters(cell.name)))
        self.plan, self.statistics = plan, statistics
        self._columns = [statistics.measures.index(name) for name in measures]
        priors_A = np.array([statistics.priors[statistics.answers.index(answer)] for answer in self.answers])
        self._priors_A = priors_A / priors_A.sum()

    @property
    def device(self) -> torch.device:
        return self.network.head.weight.device

    def z_scores(self, example: Example) -> Array:
        """Return the network's measures on the training people's scale, NaN where missing."""
        return self.statistics.features(example.visit)[self._columns].clip(-Z_LIMIT, Z_LIMIT)

    def has_measures(self, example: Example) -> bool:
        return not np.isnan(self.z_scores(example)).all()

    def has_scan(self, example: Example) -> bool:
        return self.cell.reads_scan and example.scan is not None

    def can_read(self, example: Example) -> bool:
        return self.has_scan(example) or self.has_measures(example)

    def has_all_inputs(self, example: Example) -> bool:
        return self.has_scan(example) == self.cell.reads_scan and self.has_measures(example) == self.cell.reads_table

    def takes(self, example: Example) -> bool:
        """A label must be wholly among the network's classes, and rule out at least one of them."""
        label = example.visit.diagnosis
        if label is None or not CLASSES[label] <= frozenset().union(*(CLASSES[answer] for answer in self.answers)):
            return False
        return not all(compatible(label, answer) for answer in self.answers) and self.can_read(example)

    def scan_of(self, example: Example) -> Tensor | None:
        return example.scan.view("overview") if example.scan and self.cell.reads_scan else None

    def inputs(self, examples: Sequence[Example]) -> tuple[Tensor, Tensor]:
        """Return what the network takes: the scans' embeddings, and the features."""
        return self._encode([self.scan_of(e) for e in examples], [self.z_scores(e) for e in examples])[:2]

    def predict(self, scan_BD: Tensor, features_BF: Tensor) -> list[Prediction]:
        probabilities_BA = self.network(scan_BD, features_BF).cpu().double().softmax(1)
        return [
            Prediction(self.answers[row.argmax()], dict(zip(self.answers, row.tolist(), strict=True)))
            for row in probabilities_BA
        ]

    def learning_rate(self, parameter: str) -> float:
        """Sparse activations need thresholds far from where they start."""
        encoder = self.network.scan
        hurried = self.plan.encoder.sparsity and encoder and self.parameters[parameter] is encoder.thresholds
        return self.schedule.learning_rate * (THRESHOLD_HASTE if hurried else 1)

    def losses(self, batch: Sequence[Draw]) -> Iterator[Tensor]:
        scans, rows = zip(*map(self._augmented, batch), strict=True)
        scan_BD, features_BF, activity_B = self._encode(scans, rows)
        yield self._loss(self.network(scan_BD, features_BF), batch) + self.plan.encoder.sparsity * activity_B

    def validate(self, batch: Sequence[Draw]) -> dict[str, Tensor]:
        return {"loss": self._loss(self.network(*self.inputs([draw.example for draw in batch])), batch)}

    def _encode(self, scans: Sequence[Tensor | None], rows: Sequence[Array]) -> tuple[Tensor, Tensor, Tensor]:
        """Return the network's inputs, and each scan's mean activation."""
        features_BF = torch.tensor(np.nan_to_num(rows), dtype=torch.float32, device=self.device)
        scan_BD, activity_B = (
            features_BF.new_zeros(len(rows), self.network.scan_width),
            features_BF.new_zeros(len(rows)),
        )
        encoder = self.network.scan
        if encoder and (present := {row: scan for row, scan in enumerate(scans) if scan is not None}):
            activations_BCXYZ = encoder.activations(torch.stack(list(present.values())).to(self.device))
            scan_BD[list(present)] = encoder.embed(activations_BCXYZ)
            activity_B[list(present)] = activations_BCXYZ.flatten(1).mean(1)
        return scan_BD, features_BF, activity_B

    def _loss(self, logits_BA: Tensor, batch: Sequence[Draw]) -> Tensor:
        """Each class weighs the same in all, by the federation's counts. A batch's own would couple its people."""
        labels = [draw.example.visit.diagnosis or "" for draw in batch]
        allowed_BA = np.array([[compatible(label, answer) for answer in self.answers] for label in labels])
        weights_B = logits_BA.new_tensor(allowed_BA.mean(1) / (allowed_BA @ self._priors_A))
        ruled_out_BA = torch.from_numpy(~allowed_BA).to(self.device)
        return -weights_B * logits_BA.log_softmax(1).masked_fill(ruled_out_BA, -torch.inf).logsumexp(1)

    def _augmented(self, draw: Draw) -> tuple[Tensor | None, Array]:
        settings, (example, random) = self.plan.augmentation, draw
        row = self.z_scores(example) + random.normal(0, settings.table_noise, len(self.measures))
        scan = self.scan_of(example)
        if scan is None or (self.has_measures(example) and random.random() < settings.hide_scan):
            return None, row
        if settings.flip and random.random() < 0.5:
            scan = scan.flip(0)
        reach = int(settings.shift_mm * len(scan) / (space.SIZE * space.VOXEL_MM))
        scan = scan.roll(random.integers(-reach, reach + 1, 3).tolist(), (0, 1, 2))
        noise = torch.from_numpy(random.standard_normal(scan.shape, dtype=np.float32))
        return scan + settings.scan_noise * noise * (scan != 0), row
