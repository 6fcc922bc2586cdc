# Table 5: the paper's three rewards, with consistency judged by an NLI model.
recipe: emad
judges:
  nli: cross-encoder/nli-MiniLM2-L6-H768
stages:
  rft:
    rewards: {format: 1, guideline: 1, consistency: 1, label: 0, faithfulness: 0, sentences: 0, judge: nli}
