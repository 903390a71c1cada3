testbeds: [tiny]
methods:
  - use: simnpo
    params: {lr: {log: [1e-4, 1e-3]}, steps: 4}
search: {kind: optuna, samples: 4, parallel: 2}
scorers: [recall, utility, precision]
