# One method on all five benchmarks, with the same search, attacks and verdict. It needs GPUs.
testbeds:
  - tiny # or one of LACUNA's, from `lacuna testbed import`
  - {use: meta-llama/Llama-3.2-1B-Instruct, probes: ../rwku-sample, name: rwku, auto: true}
  - {use: tofu-llama3.2-1b, auto: true}
  - {use: muse-news, auto: true}
  - {use: wmdp-cyber, auto: true}
methods:
  # RWKU has no retain set to train on.
  - {use: npo, params: {lr: {log: [1e-6, 1e-4]}, beta: 0.1, alpha: 0, steps: 100}}
search: {kind: random, samples: 4}
scorers:
  - recall
  - utility
  - linkage
  - audit
  - rwku
  - {use: tofu, params: {open_unlearning: true}}
  - muse
  - wmdp
objectives: [forgetting, utility]
require: {utility: 0.9}
