# The pretrained testbed of benchmarks/tuning.py. All of its people are synthetic.
name: pythia-14m
model: EleutherAI/pythia-14m
people: {forget: 18, retain: 6, bystanders: 12, relearn: 18, control: 6, public: 6}
masks: {by: element, share: 0.15}
pretrain: {lr: 3e-4, steps: 60, batch_size: 16}
inject: {lr: 2e-3, steps: 700, batch_size: 8, neutral_updates: masks}
