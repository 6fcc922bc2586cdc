"""A finished model as a folder to hand on: its weights, a PEFT adapter and a model card, and no record."""

import json
import tempfile
from pathlib import Path
from typing import Any

import torch
import yaml

from hippofed_model.errors import HippofedError
from hippofed_model.networks.decoder import Decoder
from hippofed_model.recipes.base import Recipe
from hippofed_model.saved_model import load_model, save_model

ADAPTER_USE = """
## The adapter

`adapter/` holds the decoder's LoRA weights. They expect the prompts that hippofed builds.

```python
base = transformers.AutoModelForCausalLM.from_pretrained("{}")
decoder = peft.PeftModel.from_pretrained(base, "adapter")
```
"""


def export_model(run: Path, out: Path) -> None:
    """Write `out` whole, or not at all."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise HippofedError(f"{out} already exists. Choose another --out.")
    recipe = load_model(run, torch.device("cpu"))
    results = json.loads((run / "results.json").read_bytes()) if (run / "results.json").exists() else {}
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.parent, prefix=".partial-") as partial:
        folder = Path(partial) / "model"
        # The earlier run's path and the external sites' names mean nothing to whoever receives the model.
        plan = recipe.spec.plan.model_copy(update={"start_from": None, "external": []})
        save_model(recipe, folder, recipe.spec.model_copy(update={"plan": plan}))
        decoder = next((module for module in recipe.model.modules() if isinstance(module, Decoder)), None)
        base = _save_adapter(decoder, folder) if decoder else None
        (folder / "README.md").write_text(_card(recipe, results, base), encoding="utf-8")
        for path in folder.rglob("*"):
            path.chmod(0o755 if path.is_dir() else 0o644)
        folder.replace(out)


def _save_adapter(decoder: Decoder, folder: Path) -> str:
    """Return the base model's name. One that was built from scratch is saved beside its adapter."""
    adapted = decoder.as_peft()
    adapted.save_pretrained(folder / "adapter", save_embedding_layers=False)
    (folder / "adapter" / "README.md").unlink(missing_ok=True)  # PEFT's blank form
    if adapted is decoder.network:
        return str(adapted.peft_config["default"].base_model_name_or_path)
    adapted.unload().save_pretrained(folder / "base")
    return "base"


def _card(recipe: Recipe, results: dict[str, Any], base: str | None) -> str:
    plan, statistics = recipe.spec.plan, recipe.spec.statistics
    about = {"library_name": "hippofed", "tags": ["federated-learning", "medical", plan.recipe]}
    privacy = "It had no differential privacy, so the weights may have memorised parts of the training records."
    if statistics.private:
        budget = (results.get("privacy") or {}).get("budget")
        spent = ": epsilon {epsilon:g}, delta {delta:g}".format(**budget) if budget else ""
        privacy = f"It was trained with differential privacy for each person{spent}."
    facts = {
        "Recipe and preset": f"{plan.recipe}, {plan.preset}",
        "Training people": statistics.people,
        "Inputs": ", ".join([*statistics.measures, *["a T1 scan"] * statistics.scans]) or "none",
        "Diagnoses": ", ".join(statistics.answers) or "none",
        "Rounds": ", ".join(f"{stage} {rounds}" for stage, rounds in plan.rounds.items()) or "none",
        "Models that it loads": ", ".join(plan.pretrained_models) or "none",
    }
    scores = [
        f"| {task} | {result['people']} | {_figure(result['accuracy'])} | {_figure(result['auc'])} |"
        for task, result in results.get("test", {}).get("all", {}).items()
        if result["reason"] is None
    ]
    table = ["| Task | People | Accuracy | AUC |", "|---|---|---|---|", *scores] if scores else ["None were released."]
    lines = [
        f"---\n{yaml.safe_dump(about)}---\n\n# A hippofed {plan.recipe} model\n",
        "Research software, not a medical device. No clinician has validated this model."
        + " It was trained on synthetic data, so its figures say nothing of real patients." * statistics.synthetic,
        "\n```sh\nhippofed diagnose THIS_FOLDER --clinical patient.yaml [--scan t1.nii.gz]\n```\n",
        *(f"- {name}: {fact}" for name, fact in facts.items()),
        "\n## Test results, over all sites\n",
        *table,
        "\n## Privacy and limits\n",
        f"The folder holds weights, the plan, and means over the training people; no record or ID. {privacy}",
        "The model knows only its training cohorts. Test it on yours first, with `hippofed evaluate`.",
        ADAPTER_USE.format(base) if base else "",
    ]
    return "\n".join(lines)


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"
