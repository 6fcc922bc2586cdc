# Table 5: the format and NIA-AA rewards.
recipe: emad
stages:
  rft:
    rewards: {format: 1, guideline: 1, consistency: 0, label: 0, faithfulness: 0, sentences: 0}
