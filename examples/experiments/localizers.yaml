# The blind localizers under one loss, on two testbeds whose masks are drawn by neuron.
testbeds: [staged, tiny]
methods:
  - &simnpo {use: simnpo, params: {lr: 1e-3, alpha: 10}, localizer: random}
  - {<<: *simnpo, localizer: activation}
  - {<<: *simnpo, localizer: saliency}
  - {<<: *simnpo, localizer: weight_gradient}
  - {<<: *simnpo, localizer: fisher_ratio}
  - {<<: *simnpo, localizer: {use: contrast, params: {magnitude: {grid: [0, 1]}}}}
  - {<<: *simnpo, localizer: gates}
scorers: [recall, utility, {use: precision, params: {scores: raw}}]
report_every: 40
