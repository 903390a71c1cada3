testbeds: [isolated]
methods:
  - use: simnpo
    params: {steps: {grid: [4, 40]}}
  - use: grad_ascent
    params: {steps: 4, lr: 1e+30}
