"""A finished model on disk: model.json and weights.safetensors."""

import json
from functools import lru_cache
from pathlib import Path

import safetensors.numpy
import torch
from safetensors import SafetensorError

from hippofed_model.errors import HippofedError
from hippofed_model.files import FORMAT, require_format, write_atomically
from hippofed_model.protocol import ModelSpec
from hippofed_model.recipes import build_recipe
from hippofed_model.recipes.base import Recipe
from hippofed_model.settings import validate
from hippofed_model.weights import assign_arrays, to_arrays


def save_model(recipe: Recipe, folder: Path, spec: ModelSpec | None = None) -> None:
    spec = spec or recipe.spec
    write_atomically(folder / "weights.safetensors", safetensors.numpy.save(to_arrays(recipe.carried())))
    write_atomically(folder / "model.json", json.dumps({"format": FORMAT, **spec.model_dump()}, indent=1))


def load_model(path: Path, device: torch.device) -> Recipe:
    """Open a run folder, or the `model` folder inside one."""
    folder = path / "model" if (path / "model").is_dir() else path
    description = folder / "model.json"
    if not description.is_file():
        remedy = "Run the same command again to finish it." if (path / "run.json").exists() else "Give a run's folder."
        raise HippofedError(f"{path} holds no finished model. {remedy}")
    return _load(folder.absolute(), description.stat().st_mtime_ns, device)


@lru_cache(maxsize=1)
def _load(folder: Path, written_at: int, device: torch.device) -> Recipe:
    """The latest model stays warm until it is written again, so callers must not change it."""
    description = folder / "model.json"
    try:
        stored = json.loads(description.read_bytes())
        require_format(stored.pop("format", None), description)
        weights = safetensors.numpy.load_file(folder / "weights.safetensors")
    except (ValueError, SafetensorError) as error:
        raise HippofedError(f"The model in {folder} is damaged ({error}). Copy it again.") from None
    recipe = build_recipe(validate(ModelSpec, stored, description), device)
    assign_arrays(recipe.carried(), weights)
    return recipe
