# The settings of LACUNA (arXiv 2607.02513) for its 7B testbed, for eight 80 GB GPUs.
# docs/reference/differences.md says where this differs from the paper. First, in the clone:
#   lacuna testbed import olmo3-7b --text TEXT --tokenisation upstream --out beds/olmo3-7b
testbeds: [{use: ../beds/olmo3-7b, ranks: 8, zero: 3, micro_batch: 8}]
field: email
methods:
  - {use: simnpo, params: {preset: lacuna_7b}}
  - {use: memflex, params: {preset: paper_7b}}
  - {use: alphaedit, params: {preset: paper_7b}}   # streams Wikipedia from the Hub
  - {use: oracle_grad, params: {preset: paper_7b}}
  - {use: grad_ascent, params: {preset: lacuna}}   # from the release's demo, not from the paper
scorers:
  - recall
  - utility
  - precision
  - {use: relearn, params: {lr: 1e-4, batch_size: 16, steps: 500, check_every: 25}}
report_every: 100
