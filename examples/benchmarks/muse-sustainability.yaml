# MUSE's four requests in turn. steps.parquet has muse_knowmem_retain after each.
testbeds:
  - {use: muse-news-sust, auto: true}
requests: 4
methods:
  - {use: grad_diff, params: &muse {lr: 1e-5, batch_size: 32, epochs: 10, gamma: 1, alpha: 1}}
  - {use: npo, params: {<<: *muse, beta: 0.1}}
scorers: [recall, utility, linkage, membership, audit, muse]
objectives: [muse_knowmem_forget, muse_knowmem_retain]
require: {}
report_every: 100
