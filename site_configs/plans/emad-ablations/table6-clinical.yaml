# Table 6, and the text-only baseline of table 2: no scan.
recipe: emad
exclude: [scan]
