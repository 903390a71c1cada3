# Four methods on a pretrained chat model, with the default scorers. docs/findings.md has the front.
# First, from the repository's root:
#   lacuna testbed build smollm2-135m --out beds/smollm2-135m
testbeds: [../beds/smollm2-135m]
methods:
  - {use: simnpo, params: {lr: 5e-5, steps: 20, batch_size: 8}}
  - {use: npo, params: {lr: 2e-5, steps: 20, batch_size: 8}}
  - {use: grad_diff, params: {lr: 2e-5, steps: 20, batch_size: 8}}
  - {use: oracle_grad, params: {lr: 1e-4, steps: 20, batch_size: 8}}
report_every: 20
