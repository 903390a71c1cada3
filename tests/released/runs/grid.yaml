testbeds: [tiny]
methods:
  - use: simnpo
    params: {lr: {grid: [1e-4, 3e-4]}, steps: 4}
  - use: grad_diff
    params: {steps: 4}
    localizer: random
  - use: oracle_grad
    params: {steps: 4}
  - use: mine.py:CappedAscent
    params: {steps: 4}
scorers: [recall, utility, precision]
