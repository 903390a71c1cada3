# The table of LACUNA (arXiv 2607.02513) for its 1B testbed and one field, in analysis/lacuna.tex.
# It needs the extra lm-eval. First, from the repository's root:
#   lacuna testbed import olmo2-1b --pre hub --tokenisation upstream --out beds/olmo2-1b
testbeds:
  - {use: ../beds/olmo2-1b, micro_batch: 16, checkpoints: {original: ../beds/olmo2-1b/model}}
field: email   # the paper also has phone, birth_city and drivers_license
methods:
  - {use: alphaedit, params: {preset: paper}}   # streams Wikipedia from the Hub
  - {use: memflex, params: {preset: paper}}
  - {use: oracle_grad, params: {preset: paper}}
  - {use: simnpo, params: {preset: lacuna_1b}}
scorers:
  - recall
  - utility
  - {use: precision, params: {twin: true, crossfield: true}}   # each method runs five times
  - {use: lm_eval, params: {limit: 50}}
  - {use: relearn, params: {preset: paper}}
  - audit
report_every: 150
