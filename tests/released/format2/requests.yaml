testbeds: [tiny]
methods:
  - use: simnpo
    params: {steps: 4}
requests: 2
scorers: [recall, utility, linkage]
