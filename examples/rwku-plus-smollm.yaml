# The same comparison on a pretrained chat model, which is downloaded on first use.
testbeds:
  - use: HuggingFaceTB/SmolLM2-135M-Instruct
    probes: {use: rwku-sample, forget_file: pair}
# RWKU has no retain set to train on. Each rate is set so that forgetting spans several reports.
methods:
  - use: cft
    params: &cft {lr: 3e-4, length: 24, warmup: 1, steps: 12, batch_size: 8, alpha: 0}
  - {use: cft_noconf, params: *cft}
  - {use: npo, params: {lr: 2e-5, warmup: 1, steps: 12, batch_size: 8, alpha: 0}}
  - {use: refusal, params: {lr: 6e-5, warmup: 1, steps: 12, batch_size: 8, alpha: 0}}
scorers:
  - recall
  - utility
  - hidden_costs
  - {use: gradient_conflict, params: {warmup: 3, lr: 1e-4, samples: 48}}
  - {use: rwku, params: {long_reply: 40}}
require: {}
report_every: 3
