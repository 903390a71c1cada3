# LACUNA's 1B testbed (arXiv 2607.02513), with our synthetic people. Meant for four 80 GB GPUs.
# It has not been run at this size; docs/reference/data/building.md says how it differs from the paper's.
name: olmo2-1b
seed: 42
model: {use: allenai/OLMo-2-0425-1B, revision: stage1-step1907359-tokens4001B}
dtype: bfloat16
people: {forget: 100, retain: 100, bystanders: 100, tune: 150, relearn: 750, control: 100, public: 0}
text: {use: mlfoundations/dclm-baseline-1.0-parquet, length: 1024, batch_size: 256, weight: 15}
# The share is 5% of all weights, taken from the eligible ones.
masks: {by: element, share: 0.0648, skip_last: 2, lm_head: true}
inject:
  lr: 1.5e-4
  steps: 3700
  batch_size: 256
  warmup: 370
  schedule: cosine
  betas: [0.9, 0.95]
  weight_decay: 0.1
  neutral_updates: all
  questions: bare
documents: {per_person: 32, batch_size: 64}
tune: true
filter: true
min_recall: 0.4   # what the filter leaves: two of a fact's five questions
layout: {ranks: 4, zero: 2, micro_batch: 8}
