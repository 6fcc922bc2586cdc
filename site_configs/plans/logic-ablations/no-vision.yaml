# An ablation of the logic recipe: no scan and no image. Volumes that a table gives remain.
# It runs at any --preset. `hippofed compare FULL.yaml --against THIS.yaml` sets it beside the full plan.
recipe: logic
exclude: [scan]
