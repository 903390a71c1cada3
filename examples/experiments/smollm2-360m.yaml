# One trial with the default scorers on a larger chat model, which is downloaded on first use.
testbeds: [{use: HuggingFaceTB/SmolLM2-360M-Instruct, probes: capitals.csv}]
methods: [{use: simnpo, params: {lr: 2e-5, steps: 20, batch_size: 8}}]
