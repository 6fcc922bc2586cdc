# Table 3: SEA with GTX-Distill.
recipe: emad
stages:
  teacher: {rounds: 10}
  distil: {rounds: 4}
