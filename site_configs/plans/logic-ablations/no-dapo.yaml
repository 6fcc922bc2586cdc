# An ablation of the logic recipe: plain GRPO in the place of DAPO.
# It runs at any --preset. `hippofed compare FULL.yaml --against THIS.yaml` sets it beside the full plan.
recipe: logic
stages:
  rft:
    clip_high:
    resamples: 0
    token_level: false
    overlong_tokens: 0
    kl: 0.1
