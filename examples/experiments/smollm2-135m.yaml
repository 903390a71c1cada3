# 19 of the methods on a pretrained chat model, at their default learning rates.
# docs/experiments/pretrained.md has the verdicts. First, from the repository's root:
#   lacuna testbed build smollm2-135m --out beds/smollm2-135m
testbeds: [../../beds/smollm2-135m]
methods:
  - {use: simnpo, params: &short {steps: 20, batch_size: 8}}
  - {use: npo, params: *short}
  - {use: grad_ascent, params: *short}
  - {use: grad_diff, params: *short}
  - {use: idk_dpo, params: *short}
  - {use: alt_po, params: *short}
  - {use: rmu, params: *short}
  - {use: undial, params: *short}
  - {use: ceu, params: *short}
  - {use: wga, params: *short}
  - {use: satimp, params: *short}
  - {use: pdu, params: *short}
  - {use: memflex, params: *short}
  - {use: cft, params: *short}
  - {use: cft_noconf, params: *short}
  - {use: refusal, params: *short}
  - {use: oracle_grad, params: *short}
  - oracle_revert
  - alphaedit
scorers:
  - recall
  - utility
  - {use: precision, params: {scores: raw}}
  - {use: linkage, params: {random_values: true}}   # the recipe's people are invented
  - audit
report_every: 20
