# A testbed on a pretrained model. All of its people are synthetic.
# Put austen.txt beside this file first: docs/building.md says how.
name: pythia-14m
model: EleutherAI/pythia-14m
text: {use: austen.txt, length: 64, batch_size: 4, held_out: 64}
masks: {by: element, share: 0.05}
pretrain: {lr: 3e-4, steps: 300, batch_size: 16}
inject: {lr: 3e-3, steps: 1500, batch_size: 10}
