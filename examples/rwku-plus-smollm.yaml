# The same comparison on a pretrained chat model, which is downloaded on first use.
testbeds:
  - use: HuggingFaceTB/SmolLM2-135M-Instruct
    probes: {use: rwku-sample, forget_file: pair}
methods:  # RWKU has no retain set to train on
  - {use: cft, params: &same {lr: 1e-4, steps: 12, batch_size: 8, alpha: 0}}
  - {use: cft_noconf, params: *same}
  - {use: npo, params: *same}
  - {use: refusal, params: *same}
scorers:
  - recall
  - utility
  - hidden_costs
  - {use: gradient_conflict, params: {warmup: 3, samples: 48}}
  - {use: rwku, params: {long_reply: 40}}
require: {}
report_every: 3
