# Sites that only test: they never train, nor enter norms or calibration. For example [oasis].
external: []

aggregation:
  method: fedavg   # or fedprox, or fedadam
  lora: both       # the LoRA factors that a round trains: both, b_only or alternating

# Differential privacy for each person, over the whole run. For example {epsilon: 8, delta: 1e-5}.
privacy:

# Go on from an earlier run. For example {run: runs/first, stage: sft}.
start_from:
