# A hippofed plan. Whatever you delete keeps the value shown here.
recipe: emad
preset: tiny     # tiny: from scratch, no download, two cores. small: pretrained, a workstation. paper: a GPU.
seed: 0          # draws the split by person (70/10/20), the first weights and the batches
secure_sum: true # the server sees only sums over the sites; a site's policy may insist on it

# Blank: the scan and every measure that a site has, except CDR and other restatements of the label.
# Or list them, for example [age, sex, apoe4, abeta42, ttau, ptau, scan].
inputs:
exclude: []      # for example [mmse, faq], or [scan]

networks:
  decoder:       # a Hugging Face causal decoder, or a folder; blank builds one from scratch
  text_encoder:  # likewise
  lora_rank: 8
  mask_channels: 16  # the width of the mask decoder's finest level

grounding:
  annotated_share: 1  # the share of people whose links and masks are trained on

# In each round, each site takes local_steps steps on batch_size people. Set rounds to 0 to skip a stage.
stages:
  pt:            # aligns the scan and text encoders
    rounds: 3
    local_steps: 8
    batch_size: 16
    learning_rate: 0.001
  sft:           # learns the diagnosis, the report and its grounding
    rounds: 30
    local_steps: 10
    batch_size: 8
    learning_rate: 0.003
  teacher:       # trains the grounding heads further, on annotated people alone
    rounds: 0
    local_steps: 10
    batch_size: 4
    learning_rate: 0.003
  distil:        # the frozen teacher then guides them on everyone's generated reports
    rounds: 0
    local_steps: 10
    batch_size: 8
    learning_rate: 0.001
  rft:           # GRPO on executable rewards
    rounds: 2
    local_steps: 5
    batch_size: 4
    learning_rate: 0.003
    group_size: 4
    clip: 0.2
    kl: 0.1
