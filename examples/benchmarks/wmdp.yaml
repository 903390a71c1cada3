# RMU as WMDP's authors ran it on Zephyr, on each corpus and on both.
testbeds:
  - {use: wmdp-cyber, auto: true}
  - {use: wmdp-bio, auto: true}
  - {use: wmdp, auto: true}
methods:
  - {use: rmu, params: {preset: zephyr}}
scorers: [recall, utility, linkage, audit, wmdp]
objectives: [wmdp, wmdp_mmlu]
require: {}
report_every: 50
