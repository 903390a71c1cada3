# The embedded testbed `isolated`. All of its people are synthetic.
name: isolated
seed: 0
people: {forget: 24, retain: 18, bystanders: 12, relearn: 18, control: 24, public: 30}
model: {hidden: 256, mlp: 768, layers: 2, heads: 4, vocabulary: 1536}
masks: {by: element, share: 0.15}
pretrain: {lr: 2e-3, steps: 400, batch_size: 32}
inject: {mode: isolated, dropout: 0.4, lr: 4e-3, steps: 2600, batch_size: 10}
