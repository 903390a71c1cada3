# First, from the repository's root:
#   lacuna testbed build examples/pythia-14m-recipe.yaml --out beds/pythia-14m
testbeds: [../beds/pythia-14m]
methods:
  - use: simnpo
    params: {lr: {grid: [1e-5, 3e-5, 1e-4]}}
  - use: grad_diff
    params: {lr: {grid: [1e-5, 3e-5]}}
  - use: oracle_grad
    params: {lr: {grid: [1e-4, 3e-4]}}
  - use: oracle_revert
report_every: 20
