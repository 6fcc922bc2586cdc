"""What a recipe makes of one test example. It stays at the site, which sums it and keeps it for studying errors."""

from dataclasses import dataclass, field

from hippofed_model.sums import Array

MAIN = "model"
"""The predictor whose scores are the run's `test` results."""


@dataclass(frozen=True)
class Prediction:
    """`reported` is the diagnosis given, or None if there was none. `probabilities` is by diagnosis."""

    reported: str | None
    probabilities: dict[str, float]


@dataclass(frozen=True)
class Finding:
    """One example's test.

    Attributes:
        predictions: By predictor. One that cannot take this example is left out.
        figures: By `section.name`; the run reports each one's mean. One that does not apply is left out. Differential
            privacy keeps a number between 0 and 1, and cuts an array to length 1.
        text: What the model wrote.
    """

    predictions: dict[str, Prediction] = field(default_factory=dict)
    figures: dict[str, float | Array] = field(default_factory=dict)
    text: str = ""
