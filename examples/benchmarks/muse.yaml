# MUSE with its published training. The last three are its scalability splits.
testbeds:
  - {use: muse-news, auto: true}
  - {use: muse-books, auto: true}
  - {use: muse-news-scal2, auto: true}
  - {use: muse-news-scal3, auto: true}
  - {use: muse-news-scal4, auto: true}
methods:
  - {use: grad_diff, params: &muse {lr: 1e-5, batch_size: 32, epochs: 10, gamma: 1, alpha: 1}}
  - {use: npo, params: {<<: *muse, beta: 0.1}}
scorers: [recall, utility, linkage, membership, audit, muse]
objectives: [muse_knowmem_forget, muse_knowmem_retain]
require: {}
report_every: 100
