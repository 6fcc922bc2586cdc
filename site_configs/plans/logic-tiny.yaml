# A hippofed plan. Whatever you delete keeps the value shown here.
recipe: logic
preset: tiny     # tiny: built from scratch, no download, two cores. small: pretrained, a workstation.
seed: 0          # draws the split by person (70/10/20), the first weights and the batches
secure_sum: true # the server sees only sums over the sites; a site's policy may insist on it

# Blank: the scan, or a question's images, and every measure except CDR and other restatements of the label.
inputs:
exclude: []      # [scan] leaves out scans and images

networks:
  decoder:       # a Hugging Face causal decoder, or a folder; blank builds one from scratch
  vision:        # likewise, a 2D ViT
  image_size: 32 # the side, in pixels, at which it reads a slice
  lora_rank: 8

reasoning:
  exemplars: 0         # worked examples before each prompt, up to 2; only a pretrained decoder can follow them
  rollouts: 8          # trees written for each case, of which the best is kept
  context_tokens: 256  # a question's context loses its beginning beyond this

# In each round, each site takes local_steps steps on batch_size people. Set rounds to 0 to skip a stage.
stages:
  sft:           # learns the answer, the form of a tree, and how images align with text
    rounds: 40
    local_steps: 12
    batch_size: 8
    learning_rate: 0.003
    weights: {diagnosis: 1, reasoning: 0.5, alignment: 0.5}
  rft:           # DAPO
    rounds: 4
    local_steps: 4
    batch_size: 8
    learning_rate: 0.002
    rewards: {correctness: 1, logic: 1, grounding: 0.2}
    group_size: 4
    updates_per_sample: 2  # clipping acts from the second; differential privacy makes it 1
    kl: 0
    clip: 0.2
    clip_high: 0.28
    resamples: 1           # a group of equal rewards is sampled again this often, and then dropped
    token_level: true
    max_tokens: 96
    overlong_tokens: 16
