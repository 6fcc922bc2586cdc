# Table 3: SEA without distillation.
recipe: emad
stages:
  teacher: {rounds: 10}
  distil: {rounds: 0}
