# Counterfactual tuning beside its rivals. docs/counterfactual.md has the findings.
testbeds: [small]
seeds: [0, 1, 2]
methods:
  - {use: cft, params: &same {lr: 5e-5, steps: 24, alpha: 1}}
  - {use: cft_noconf, params: *same}
  - {use: npo, params: *same}
  - {use: refusal, params: *same}
scorers: [recall, utility, hidden_costs, gradient_conflict]
objectives: [forgetting, utility]
require: {}
report_every: 2
