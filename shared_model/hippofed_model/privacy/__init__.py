"""Differential privacy for each person: its accounting, and the statistics that can bear its noise."""
