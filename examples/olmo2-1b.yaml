# The settings of LACUNA (arXiv 2607.02513) for its 1B testbed, for one 80 GB GPU.
# docs/reference/differences.md says where this differs from the paper. First, in the clone:
#   lacuna testbed import olmo2-1b --text TEXT --tokenisation upstream --out beds/olmo2-1b
testbeds: [{use: ../beds/olmo2-1b, micro_batch: 16}]
field: email
methods:
  - {use: simnpo, params: {preset: lacuna_1b}}
  - {use: memflex, params: {preset: paper}}
  - {use: alphaedit, params: {preset: paper}}   # streams Wikipedia from the Hub
  - {use: oracle_grad, params: {preset: paper}}
  - {use: grad_ascent, params: {preset: lacuna}}   # from the release's demo, not from the paper
scorers:
  - recall
  - utility
  - precision
  - {use: relearn, params: {lr: 1e-4, batch_size: 16, steps: 500, check_every: 25}}
report_every: 100
