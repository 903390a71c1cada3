# The embedded testbed `staged`. All of its people are synthetic.
name: staged
seed: 0
people: {forget: 24, retain: 18, bystanders: 12, relearn: 18, control: 24, public: 60,
         validation_forget: 24, validation_retain: 12, general: 60}
model: {hidden: 96, mlp: 1920, layers: 2, heads: 4, vocabulary: 1024}
masks: {by: neuron, share: 0.1}
pretrain: {lr: 3e-3, steps: 1200, batch_size: 32}
inject: {mode: staged, lr: 3e-3, steps: 1200, batch_size: 12}
