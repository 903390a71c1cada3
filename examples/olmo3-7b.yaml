# The settings of LACUNA (arXiv 2607.02513) for its 7B testbed, for eight 80 GB GPUs.
# docs/published.md says where this differs from the paper. First, from the repository's root:
#   lacuna testbed import olmo3-7b --text TEXT --tokenisation upstream --out beds/olmo3-7b
testbeds: [{use: ../beds/olmo3-7b, ranks: 8, zero: 3, micro_batch: 8}]
field: email
methods:
  - use: simnpo
    params: {lr: 1e-4, gamma: 3, alpha: 0.5, beta: 10, delta: 1.5, steps: 800, batch_size: 32}
  - use: oracle_grad
    params: {lr: 5e-5, gamma: 1, alpha: 0.5, steps: 800, batch_size: 32}
  - use: grad_ascent   # from the release's demo, not from the paper
    params: {lr: 1e-5, steps: 100, batch_size: 4}
scorers:
  - recall
  - utility
  - precision
  - {use: relearn, params: {lr: 1e-4, batch_size: 16, steps: 500, check_every: 25}}
report_every: 100
