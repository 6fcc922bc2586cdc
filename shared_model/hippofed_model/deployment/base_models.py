"""Where a pretrained model lies, and its digest, by which parties with different weights find out early."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

from hippofed_model.errors import HippofedError

WEIGHTS = "model*.safetensors"
MODEL_FILES = ("*.json", "*.txt", "*.model", "*.jinja", WEIGHTS, "LICENSE*")
"""Weights, settings and tokenisers. No code and no pickle."""
DIGESTED = ("config.json", WEIGHTS, "tokenizer.json")
CONVERTER = "SFconvertbot"
"""Hugging Face's own account, which offers an older model's weights as safetensors, in a pull request."""


def locate(name: str) -> Path:
    """Return a model's folder: `name` itself, the one under HIPPOFED_MODELS, or else its download.

    transformers is given only folders. Given a name without safetensors, it would ask a web service to convert it.
    """
    for folder in (Path(os.environ.get("HIPPOFED_MODELS", "")) / name, Path(name)):
        if folder.is_dir():
            return folder
    try:
        return _download(name)
    except Exception as error:  # the hub's errors share no base class
        raise cannot_load(name, error) from None


def _download(name: str) -> Path:
    import huggingface_hub as hub

    def revisions() -> Iterator[str | None]:
        yield None
        offers = hub.get_repo_discussions(
            name, author=CONVERTER, discussion_type="pull_request", discussion_status="open"
        )
        yield from (offer.git_reference for offer in offers if offer.author == CONVERTER)

    for revision in revisions():
        folder = Path(
            hub.snapshot_download(name, revision=revision, allow_patterns=list(MODEL_FILES), ignore_patterns=["*/*"])
        )
        if any(folder.glob(WEIGHTS)):
            return folder
    raise OSError("it has no safetensors weights.")


def cannot_load(name: str, error: Exception) -> HippofedError:
    return HippofedError(
        f"The model '{name}' cannot be loaded: {str(error).partition(chr(10))[0]}\n"
        "Check its name and that it has safetensors weights. If it is gated, accept its licence on huggingface.co "
        "and run `hf auth login`. Without a network, bring it with `hippofed bundle`."
    )


def model_digest(name: str) -> str:
    folder, digest = locate(name), hashlib.sha256()
    for path in sorted(path for pattern in DIGESTED for path in folder.glob(pattern)):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
