# Table 3, no SEA: evidence is ranked by the text encoder's own cosines.
recipe: emad
grounding:
  links: cosine
stages:
  sft:
    weights: {links: 0}
  teacher: {rounds: 10}
  distil: {rounds: 0}
