# Table 6: IWG-2 instead of NIA-AA in the guideline reward.
recipe: emad
stages:
  rft:
    rewards: {criteria: iwg-2}
