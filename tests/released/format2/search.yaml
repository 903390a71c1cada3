testbeds: [tiny]
methods:
  - use: npo
    params: {lr: {log: [1e-4, 1e-3]}, steps: 4, sam_rho: 0.01}
search: {kind: optuna, samples: 3, parallel: 2, validation_field: phone}
scorers: [recall, utility]
require: {}
