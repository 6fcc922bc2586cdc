# Table 5: no RFT.
recipe: emad
stages:
  rft: {rounds: 0}
