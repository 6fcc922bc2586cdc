"""Each recipe's plan, and the reading of plan files. Their defaults are the files in site_configs/plans/."""

from pathlib import Path
from typing import Annotated, Any, get_args

from pydantic import BeforeValidator, SerializeAsAny

from hippofed_model.errors import HippofedError
from hippofed_model.files import bundled, write_new
from hippofed_model.plan import Plan, PresetName
from hippofed_model.plans.classifier import ClassifierPlan
from hippofed_model.plans.emad import EmadPlan
from hippofed_model.plans.logic import LogicPlan
from hippofed_model.settings import overlay, read_yaml, validate

PLANS: dict[str, type[Any]] = {"emad": EmadPlan, "classifier": ClassifierPlan, "logic": LogicPlan}
PlanSource = Plan | Path | str | dict[str, Any] | None


def as_plan(dumped: Any) -> Plan:
    """Rebuild a whole plan, as it is stored or sent."""
    if isinstance(dumped, Plan):
        return dumped
    if not isinstance(dumped, dict) or dumped.get("recipe") not in PLANS:
        raise ValueError("The plan names no recipe of this hippofed.")
    plan: Plan = PLANS[dumped["recipe"]].model_validate(dumped)
    return plan


AnyPlan = Annotated[SerializeAsAny[Plan], BeforeValidator(as_plan)]
"""A field that holds the plan of any recipe."""


def load_plan(source: PlanSource = None, preset: str | None = None) -> Plan:
    """Read a plan from a file or a mapping. What it leaves out comes from its recipe's and preset's default plan."""
    if isinstance(source, Plan):
        source = source.model_dump()
    origin = source if isinstance(source, Path | str) else "The plan"
    written = read_yaml(Path(source)) if isinstance(source, Path | str) else source or {}
    if preset and written.get("preset", preset) != preset:
        raise HippofedError(
            f"{origin} is written for preset '{written['preset']}', not '{preset}'. Leave out --preset, "
            f"or start from: hippofed plan init PLAN --preset {preset}"
        )
    recipe = str(written.get("recipe") or "emad")
    defaults = read_yaml(_default_plan(recipe, preset or written.get("preset") or "tiny"))
    plan: Plan = validate(PLANS[recipe], overlay(defaults, written), origin)
    if start := plan.start_from:
        stages = list(plan.schedules)
        if start.stage not in stages:
            raise HippofedError(f"{origin}: `start_from.stage` must be one of {', '.join(stages)}.")
        # The earlier run has done these, unless the plan itself gives them rounds.
        done = {name: {"rounds": 0} for name in stages[: stages.index(start.stage) + 1] if name in defaults["stages"]}
        folder = (Path(source).parent if isinstance(source, Path | str) else Path()) / start.run
        written = overlay(written, {"start_from": {"run": str(folder.resolve())}})
        plan = validate(PLANS[recipe], overlay(overlay(defaults, {"stages": done}), written), origin)
    return plan


def write_plan(path: Path, recipe: str, preset: str) -> None:
    parts = (_default_plan(recipe, preset), bundled("shared/plan.yaml"))
    write_new(path, "\n".join(part.read_text(encoding="utf-8") for part in parts))


def _default_plan(recipe: str, preset: str) -> Path:
    if recipe not in PLANS:
        raise HippofedError(f"There is no recipe '{recipe}'. Choose one of: {', '.join(PLANS)}.")
    presets = [name for name in get_args(PresetName) if bundled(f"plans/{recipe}-{name}.yaml").exists()]
    if preset not in presets:
        raise HippofedError(f"There is no preset '{preset}' for {recipe}. Choose one of: {', '.join(presets)}.")
    return bundled(f"plans/{recipe}-{preset}.yaml")


def differences(old: dict[str, Any], new: dict[str, Any], prefix: str = "") -> list[str]:
    """Name the settings in which two dumped plans differ."""
    found = []
    for key, value in new.items():
        if isinstance(value, dict) and isinstance(old.get(key), dict):
            found += differences(old[key], value, f"{prefix}{key}.")
        elif value != old.get(key):
            found.append(f"{prefix}{key} was {old.get(key)} and is now {value}")
    return found
