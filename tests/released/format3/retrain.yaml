testbeds: [tiny]
methods:
  - use: retrain
    params: {epochs: 0.05}
  - use: simnpo
    params: {steps: 4}
scorers: [recall, utility, linkage]
require: {}
