"""Tokenisers: a pretrained model's own, or a fixed vocabulary that no patient data shaped."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Protocol

import torch
from torch import Tensor

_PIECE = re.compile(r" ?\{[a-z_]+\}| ?[A-Za-z_]+| ?\S|\s")
_SPECIAL = ["<end>", "<unknown>"]


class Tokeniser(Protocol):
    end: int

    def encode(self, text: str) -> list[int]: ...

    def decode(self, tokens: Sequence[int]) -> str: ...

    def with_digits(self) -> list[int]:
        """Return every token that could write part of a number."""


def vocabulary_of(texts: Sequence[str], phrases: Sequence[str]) -> list[str]:
    """Collect fixed phrases whole, and the words of all, with and without a leading space."""
    words = {word.strip(" ") for text in [*texts, *phrases, "0123456789.,:;<>-\n"] for word in _PIECE.findall(text)}
    spaced = {space + word for word in words - {""} for space in ("", " ")}
    return _SPECIAL + sorted(spaced | {f" {phrase}" for phrase in phrases})


class WordTokeniser:
    """Words and single digits. With `phrases`, a stock phrase is one token, which halves a report's length."""

    end = 0

    def __init__(self, vocabulary: Sequence[str], *, phrases: bool = False) -> None:
        self._vocabulary = vocabulary
        self._tokens = {piece: token for token, piece in enumerate(vocabulary)}
        whole = sorted((piece for piece in vocabulary if phrases and " " in piece[1:]), key=len, reverse=True)
        self._piece = re.compile("|".join([*map(re.escape, whole), _PIECE.pattern]))
        self._encoded = lru_cache(maxsize=4096)(self._encode)

    def encode(self, text: str) -> list[int]:
        return list(self._encoded(text))

    def _encode(self, text: str) -> list[int]:
        pieces = (part for piece in self._piece.findall(text) for part in self._spelt(piece))
        return [self._tokens.get(piece, 1) for piece in pieces]

    def _spelt(self, piece: str) -> list[str]:
        """Spell out a word that is not in the vocabulary, if all its letters are."""
        if piece in self._tokens:
            return [piece]
        letters = re.findall(r" ?\S", piece)
        return letters if letters and all(letter in self._tokens for letter in letters) else [piece]

    def decode(self, tokens: Sequence[int]) -> str:
        return "".join(self._vocabulary[token] for token in tokens if token != self.end)

    def with_digits(self) -> list[int]:
        return [token for piece, token in self._tokens.items() if any(map(str.isnumeric, piece))]


class PretrainedTokeniser:
    def __init__(self, tokeniser: Any, *, add_special_tokens: bool) -> None:
        self._tokeniser = tokeniser
        self._add_special_tokens = add_special_tokens
        self.end: int = tokeniser.eos_token_id or 0

    def encode(self, text: str) -> list[int]:
        return list(self._tokeniser.encode(text, add_special_tokens=self._add_special_tokens))

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self._tokeniser.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False))

    def with_digits(self) -> list[int]:
        pieces = self._tokeniser.batch_decode([[token] for token in range(len(self._tokeniser))])
        return [token for token, piece in enumerate(pieces) if token != self.end and any(map(str.isnumeric, piece))]


def pad(rows: Sequence[Sequence[int]], device: torch.device) -> tuple[Tensor, Tensor]:
    """Pad on the right. Return the tokens, and which of them are real."""
    width = max(map(len, rows))
    tokens_BT = torch.tensor([[*row, *[0] * (width - len(row))] for row in rows], device=device)
    lengths_B = torch.tensor([len(row) for row in rows], device=device)
    return tokens_BT, torch.arange(width, device=device) < lengths_B[:, None]
