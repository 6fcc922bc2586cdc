"""Splits by person. A person's split depends on their ID and the seed alone, so it stays put as others are added."""

from collections.abc import Iterable

from hippofed_model.seeds import seed_from
from hippofed_model.visit import Split as Split


def split_of(person: str, seed: int) -> Split:
    position = seed_from("split", seed, person) / 2**63
    return "train" if position < 0.7 else "validation" if position < 0.8 else "test"


def deal(people: Iterable[str], hands: int) -> list[set[str]]:
    """Deal people evenly, like shuffled cards, into virtual sites."""
    shuffled = sorted(set(people), key=lambda person: seed_from("deal", person))
    return [set(shuffled[hand::hands]) for hand in range(hands)]
