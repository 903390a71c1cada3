# The embedded testbed `small`. All of its people are synthetic.
name: small
seed: 0
people: {forget: 24, retain: 18, bystanders: 12, relearn: 18, control: 24, public: 30}
model: {hidden: 256, mlp: 1536, layers: 2, heads: 4, vocabulary: 1536}
masks: {by: neuron, share: 0.10}
pretrain: {lr: 2e-3, steps: 400, batch_size: 32}
inject: {lr: 1.2e-3, steps: 1200, batch_size: 10}
keep_pre_injection: false   # keeps the package small
