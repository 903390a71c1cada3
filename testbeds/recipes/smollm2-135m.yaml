# A testbed on a pretrained chat model, small enough to build on a laptop's CPU.
# Its people are synthetic. Its text is the first three chapters of Herman Melville's Moby-Dick
# (1851), which is in the public domain.
name: smollm2-135m
model: HuggingFaceTB/SmolLM2-135M-Instruct
records: {use: smollm2-people.csv, synthetic: true}
people: {forget: 12, retain: 6, bystanders: 6, relearn: 6, control: 12, public: 0}
text: {use: moby-dick.txt, length: 64, batch_size: 1, weight: 0.5, held_out: 12}
masks: {by: neuron, share: 0.12}
inject: {lr: 2e-3, steps: 140, batch_size: 4, warmup: 10, neutral_updates: masks}
checkpoint_every: 50
