# Tunes three methods on two sizes of model, with no ranges given. See docs/tuning.md.
testbeds: [tiny, small]
methods: [npo, simnpo, grad_diff]
search: {kind: optuna, minutes: 2, validation: true}
seeds: [0, 1, 2]
