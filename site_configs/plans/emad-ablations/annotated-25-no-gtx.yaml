# Label efficiency: the links and masks of 25% of people, without GTX-Distill.
recipe: emad
grounding:
  annotated_share: 0.25
stages:
  teacher: {rounds: 10}
  distil: {rounds: 0}
