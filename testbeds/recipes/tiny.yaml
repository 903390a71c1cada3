# The embedded testbed `tiny`. All of its people are synthetic.
name: tiny
seed: 0
people: {forget: 24, retain: 18, bystanders: 12, relearn: 18, control: 24, public: 30}
model: {hidden: 128, mlp: 1280, layers: 2, heads: 4, vocabulary: 1536}
masks: {by: neuron, share: 0.12}
pretrain: {lr: 2e-3, steps: 400, batch_size: 32}
inject: {lr: 1.5e-3, steps: 2000, batch_size: 10}
