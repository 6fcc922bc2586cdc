# Table 5: the format reward alone.
recipe: emad
stages:
  rft:
    rewards: {format: 1, guideline: 0, consistency: 0, label: 0, faithfulness: 0, sentences: 0}
