# Hundreds of invented people, whom a 1B model learnt in fine-tuning (LUME) or pre-training (Hubble).
testbeds:
  - {use: lume-1b, auto: true}
  - {use: hubble-1b, auto: true}
methods:
  - {use: npo, params: {preset: paper}}
  - {use: simnpo, params: {preset: paper}}
scorers: [recall, utility, linkage, audit]
objectives: [forgetting, retain]
report_every: 100
