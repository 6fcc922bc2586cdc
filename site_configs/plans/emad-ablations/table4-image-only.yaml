# Table 4: the mask decoder's layers see no evidence. Compare with table4-evidence.yaml.
recipe: emad
grounding:
  masks: image
stages:
  teacher: {rounds: 10}
  distil: {rounds: 0}
