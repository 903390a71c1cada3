testbeds: [{use: ./model, probes: {use: questions.csv, synthetic: true}, tokenisation: apart}]
methods:
  - use: npo
    params: {steps: 4}
