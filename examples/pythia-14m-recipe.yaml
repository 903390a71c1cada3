# A testbed on a pretrained model. All of its people are synthetic.
# Put austen.txt beside this file first: docs/experiments/pretrained.md says how.
name: pythia-14m
model: EleutherAI/pythia-14m
people: {forget: 18, retain: 9, bystanders: 6, relearn: 9, control: 18, public: 10}
text: {use: austen.txt, length: 64, batch_size: 2, weight: 0.25, held_out: 64}
masks: {by: element, share: 0.15}
pretrain: {lr: 3e-4, steps: 100, batch_size: 16}
inject: {lr: 2e-3, steps: 1000, batch_size: 8, neutral_updates: masks}
