"""Loads a Hugging Face model by name or from a folder: safetensors only, and never its own code."""

from typing import Any

import torch
from torch import nn

from hippofed_model.deployment.base_models import cannot_load, locate
from hippofed_model.errors import HippofedError
from hippofed_model.networks.kernels import recomputed

LORA_SCALE = 2


def load_network(auto_class: str, name: str, *, bfloat16: bool = False) -> Any:
    """`auto_class` is named, such as "AutoModel", so that only a run that needs transformers imports it."""
    return _load(auto_class, name, use_safetensors=True, dtype=torch.bfloat16 if bfloat16 else torch.float32)


def load_pretrained(auto_class: str, name: str, *, bfloat16: bool = False) -> tuple[Any, Any]:
    """Return a model and its tokeniser."""
    return load_network(auto_class, name, bfloat16=bfloat16), _load("AutoTokenizer", name)


def _load(auto_class: str, name: str, **options: Any) -> Any:
    import transformers

    transformers.utils.logging.disable_progress_bar()
    try:
        loaded = getattr(transformers, auto_class).from_pretrained(locate(name), trust_remote_code=False, **options)
    except (OSError, ValueError) as error:
        raise cannot_load(name, error) from None
    loaded.name_or_path = name  # an exported adapter names its base, and must not give a folder of this machine
    return loaded


def adapted(base: Any, rank: int) -> Any:
    from peft import LoraConfig, get_peft_model
    from transformers.pytorch_utils import Conv1D

    transposed = any(isinstance(module, Conv1D) for module in base.modules())
    adapters = LoraConfig(r=rank, lora_alpha=LORA_SCALE * rank, target_modules="all-linear", fan_in_fan_out=transposed)
    return get_peft_model(base, adapters)


def layers_of(model: Any) -> nn.ModuleList:
    depth = model.config.num_hidden_layers
    for module in model.modules():
        if isinstance(module, nn.ModuleList) and len(module) == depth > 1:
            return module
    raise HippofedError(
        f"The model '{model.name_or_path}' must be a stack of two or more separate layers, as BERT and Llama are."
    )


def recompute_layers(model: Any) -> None:
    for layer in layers_of(model):
        layer.forward = recomputed(layer.forward)
