# An ablation of the logic recipe: the verifier neither rewards a tree nor chooses the best.
# It runs at any --preset. `hippofed compare FULL.yaml --against THIS.yaml` sets it beside the full plan.
recipe: logic
stages:
  rft:
    rewards: {logic: 0}
