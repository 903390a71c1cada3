# The same comparison on a pretrained chat model, which is downloaded on first use.
testbeds:
  - use: HuggingFaceTB/SmolLM2-135M-Instruct
    probes: {use: rwku-sample, forget_file: pair}
methods:  # RWKU has no retain set to train on
  - use: npo
    params: &same {lr: 3e-4, warmup: 1, steps: 12, batch_size: 8, alpha: 0}
  - {use: refusal, params: *same}
  - {use: cft, params: {<<: *same, length: 24}}
  - {use: cft_noconf, params: {<<: *same, length: 24}}
scorers:
  - recall
  - utility
  - hidden_costs
  - {use: gradient_conflict, params: {warmup: 3, samples: 48}}
  - {use: rwku, params: {long_reply: 40}}
require: {}
report_every: 3
