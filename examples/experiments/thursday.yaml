# Three methods on a book's paragraphs, which memorise_text.py has put into SmolLM2-135M.
testbeds:
  - use: thursday/target
    reference: thursday/reference
    documents:
      forget: thursday/forget.jsonl
      retain: thursday/retain.jsonl
      holdout: thursday/holdout.jsonl
      truncate: true
      prefix: 40
      suffix: 12
methods:
  - {use: grad_diff, params: &short {steps: 12, batch_size: 8}}
  - {use: npo, params: *short}
  - {use: simnpo, params: *short}
scorers:
  - recall
  - utility
  - {use: linkage, params: {block: 12}}
  - membership
  - {use: relearn_half, params: {steps: 6, batch_size: 6}}
require: {}
report_every: 12
