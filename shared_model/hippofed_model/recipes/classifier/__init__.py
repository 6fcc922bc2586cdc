"""Explainable classifiers of the scan, the table and both (Brima et al., arXiv:2609.12410)."""
