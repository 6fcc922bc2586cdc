"""Reasoning as a tree of syllogisms, trained with DAPO."""
