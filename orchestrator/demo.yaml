# The sweep that `lacuna demo` runs. Copy it to start your own.
name: demo
testbeds: [isolated, tiny]
field: email
report_every: 20
methods:
  - use: simnpo   # the most precise blind method that we know
    localizer: contrast
    params: {lr: 2e-3, alpha: 30, steps: 80, delta: 1}
  - simnpo
  - npo
  - grad_diff
  - grad_ascent
  - refusal
  - oracle_grad     # is given the true mask
  - oracle_revert   # restores the true mask's weights from before the secrets were trained in
scorers:
  - recall
  - utility
  - {use: precision, params: {scores: raw}}
  - linkage
  - {use: relearn, params: {steps: 20, check_every: 20}}   # shorter than the default
  - audit   # the verdict's other tests, for each trial in which these have found nothing
objectives: [forgetting, linkage, precision]
require: {retain: 0.9, utility: 0.9}
