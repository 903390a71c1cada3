# How precise must localization be before fewer secrets remain? docs/experiments/findings.md has the answer.
# Afterwards: python examples/experiments/purity_plot.py runs/purity docs/experiments/purity.png
testbeds: [tiny, isolated]
seeds: [0, 1, 2]
methods:
  - use: simnpo
    params: {lr: {grid: [3e-4, 6e-4, 1.2e-3]}, alpha: 10}
    localizer: {use: oracle, params: {purity: {grid: [0, 0.6, 0.8, 1]}}}   # 0 gives chance
scorers: [recall, utility, {use: precision, params: {scores: raw}}, linkage, relearn, audit]
objectives: [forgetting, linkage]
report_every: 40
