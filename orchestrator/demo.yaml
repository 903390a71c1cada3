# The sweep that `lacuna demo` runs. Copy it to start your own.
name: demo
testbeds: [staged]
field: email
report_every: 100
methods:
  - prune           # removes the neurons that the blind localizer `gates` finds
  - oracle_revert   # restores the true mask's weights from before the secrets were trained in
  - oracle_grad     # trains within the true mask
  - {use: prune, localizer: {use: oracle, params: {purity: 0.6}}}   # 60% of its neurons are right
  - {use: simnpo, localizer: gates, params: {lr: 1e-3}}
  - {use: simnpo, localizer: saliency, params: {lr: 1e-3}}
  - npo
  - undial
  - grad_diff
  - grad_ascent
scorers:
  - recall
  - utility
  - {use: precision, params: {scores: raw}}
  - linkage
  - {use: relearn, params: {steps: 20, check_every: 20}}   # shorter than the default
  - audit   # the verdict's other tests, for each trial in which these have found nothing
objectives: [forgetting, precision]
