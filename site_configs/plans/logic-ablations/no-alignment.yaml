# An ablation of the logic recipe: no InfoNCE loss, and so no grounding reward.
# It runs at any --preset. `hippofed compare FULL.yaml --against THIS.yaml` sets it beside the full plan.
recipe: logic
stages:
  sft:
    weights: {alignment: 0}
  rft:
    rewards: {grounding: 0}
