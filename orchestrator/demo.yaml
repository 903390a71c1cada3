# The sweep that `lacuna demo` runs. Copy it to start your own.
name: demo
testbeds: [small, tiny]
field: email
report_every: 15
methods:
  - use: simnpo
    localizer: {use: fisher_ratio, params: {share: {grid: [0.1, 0.3]}}}
    params: {lr: 1e-3, alpha: 10, steps: 30}
  - use: simnpo
    params: {lr: 2e-4, steps: 30}
  - use: grad_diff
    params: {lr: 1e-4, alpha: {grid: [5, 20]}, steps: 30}
  - use: grad_ascent
    params: {lr: 2e-5, steps: 30}
  - use: oracle_grad
    params: {lr: 1e-3, alpha: {grid: [10, 20]}, steps: 30}
scorers: [recall, utility, {use: precision, params: {scores: raw}}, relearn]
objectives: [forgetting, precision]
require: {retain: 0.9, utility: 0.9}
