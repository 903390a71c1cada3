# Every method with its defaults.
testbeds: [tiny]
methods: [grad_ascent, grad_diff, npo, simnpo, idk_dpo, alt_po, rmu, undial, ceu, wga, satimp, pdu,
          memflex, alphaedit, cft, cft_noconf, refusal, oracle_grad, oracle_revert,
          {use: simnpo, localizer: fisher_ratio}]
report_every: 40
