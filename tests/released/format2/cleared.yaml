testbeds: [isolated]
methods:
  - use: simnpo
    params: {delta: 5, lr: 5e-4, steps: 60}
scorers: [recall, utility, linkage]
require: {}
keep_weights: all
