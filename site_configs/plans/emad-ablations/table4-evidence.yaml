# Table 4: the evidence-conditioned mask decoder.
recipe: emad
grounding:
  masks: evidence
stages:
  teacher: {rounds: 10}
  distil: {rounds: 0}
