# A hippofed plan. Whatever you delete keeps the value shown here.
recipe: classifier
preset: small    # tiny: a small DenseNet at 32 voxels a side, for two cores. small: DenseNet-121 at 64. paper: at 128.
seed: 0          # draws the split by person (70/10/20), the first weights and the batches
secure_sum: true # the server sees only sums over the sites; a site's policy may insist on it

# Blank: the scan and every measure that a site has, except CDR and other restatements of the label.
# `shared`: only those that every site has. Or list them, for example [age, sex, apoe4, mmse, scan].
inputs:
exclude: []      # for example [mmse, faq], or [scan]

# Each model that the data allow is trained on all diagnoses, and on each pair.
# A visit's answer is that of the first model whose inputs it has.
models: [concatenation, cross_attention, vision, tabular]
pairwise: [cn_vs_mci, cn_vs_dementia, mci_vs_dementia]

ablation:        # these are trained once more, without the scores that lie close to the label
  models: [tabular, concatenation, cross_attention]
  without:       # blank: MMSE and every other known score of cognition or function

encoder:         # MONAI's 3D DenseNet-121
  blocks: [6, 12, 24, 16]
  init_features: 64
  growth_rate: 32
  pool: mean     # or max, which finds a small lesion sooner
  sparsity: 0    # above 0, quietens activations that do not help, which sharpens the maps

explanations:
  cohorts: true  # explain every test visit, for the report's summaries
  maps: [grad_cam_pp, score_cam]
  block: 2       # the dense block whose output the maps weigh

# In each round, each site takes local_steps steps on batch_size people.
# A network stops early after `patience` rounds that do not improve on its validation loss.
stages:
  table:         # each network that reads only the table
    rounds: 30
    local_steps: 10
    batch_size: 32
    learning_rate: 0.001
    patience: 6
  scan:          # each network that reads the scan
    rounds: 30
    local_steps: 20
    batch_size: 8
    learning_rate: 0.0005
    patience: 10
