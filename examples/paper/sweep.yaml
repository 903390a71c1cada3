name: paper
testbeds: [tiny, small]
seeds: [0, 1, 2, 3, 4]
methods:
  - {use: npo, name: NPO}
  - {use: simnpo, name: SimNPO}
  - {use: capped.py:CappedAscent, name: Ours}
  - {use: capped.py:Uncapped, name: No cap}
  - {use: capped.py:CappedAscent, name: No retain, params: {alpha: 0}}
search: {kind: optuna, minutes: 0.5, validation: true, confirm: {best: 1}}
scorers: [recall, utility, linkage]
