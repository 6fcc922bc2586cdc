"""Federated training of evidence-grounded Alzheimer's report models. Research software, not a medical device."""

from hippofed.api import compare, diagnose, evaluate, simulate
from hippofed_model.errors import HippofedError

__all__ = ["HippofedError", "compare", "diagnose", "evaluate", "simulate"]
