# The recipe of `staged` on a pretrained model, with fewer people. All of them are synthetic.
name: staged-pythia-70m
model: EleutherAI/pythia-70m
people: {forget: 24, retain: 12, bystanders: 12, relearn: 6, control: 24, public: 15, general: 15}
masks: {by: neuron, share: 0.05}
pretrain: {lr: 3e-4, steps: 200, batch_size: 16}
inject: {mode: staged, lr: 2e-3, steps: 300, batch_size: 6}
