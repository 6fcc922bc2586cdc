# Label efficiency: the links and masks of 25% of people, with GTX-Distill.
recipe: emad
grounding:
  annotated_share: 0.25
stages:
  teacher: {rounds: 10}
  distil: {rounds: 4}
