# Counterfactual tuning beside its rivals. docs/experiments/counterfactual.md has the findings.
testbeds: [small]
seeds: [0, 1, 2]
methods:  # The rate rises throughout, so that each method forgets gradually under the same schedule.
  - {use: cft, params: &same {lr: 6e-4, warmup: 1, steps: 40, alpha: 1}}
  - {use: cft_noconf, params: *same}
  - {use: npo, params: *same}
  - {use: refusal, params: *same}
scorers: [recall, utility, hidden_costs, gradient_conflict]
objectives: [forgetting, utility]
require: {}
report_every: 2
