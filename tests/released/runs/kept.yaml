testbeds: [tiny]
methods:
  - use: npo
    params: {steps: 4}
keep_weights: all
