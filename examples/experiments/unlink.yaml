# Unlink against SimNPO, on the testbed and the field that it was designed on.
testbeds: [isolated]
seeds: [0, 1, 2]
methods:
  - {use: simnpo, params: {lr: {grid: [2e-4, 5e-4]}, delta: 5, steps: 60}}
  - {use: unlink, params: {steps: {grid: [100, 300]}}}
scorers: [recall, utility, linkage, pairing, audit]
objectives: [linkage, forgetting]
require: {retain: 0.9, utility: 0.9, bystanders: 0.9}
report_every: 100
