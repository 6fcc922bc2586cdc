# Table 6: the scan alone. The default plan has both kinds of input.
recipe: emad
inputs: [scan]
