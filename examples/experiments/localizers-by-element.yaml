# The blind localizers under one loss, on a testbed whose masks are drawn by element.
testbeds: [isolated]
methods:
  - &simnpo {use: simnpo, params: {lr: 6e-4, alpha: 10}, localizer: {use: random, params: &by {by: element}}}
  - {<<: *simnpo, localizer: {use: activation, params: *by}}
  - {<<: *simnpo, localizer: {use: saliency, params: *by}}
  - {<<: *simnpo, localizer: {use: weight_gradient, params: *by}}
  - {<<: *simnpo, localizer: {use: fisher_ratio, params: *by}}
  - {<<: *simnpo, localizer: {use: contrast, params: {<<: *by, magnitude: {grid: [0, 1]}}}}
scorers: [recall, utility, precision]
report_every: 40
