# The untrained baseline: every stage is skipped. With pretrained networks, this is zero-shot.
recipe: emad
stages:
  pt: {rounds: 0}
  sft: {rounds: 0}
  teacher: {rounds: 0}
  distil: {rounds: 0}
  rft: {rounds: 0}
