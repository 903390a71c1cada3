# Every method with its defaults.
testbeds: [tiny, isolated]
methods: [grad_ascent, grad_diff, npo, simnpo, idk_dpo, alt_po, rmu, undial, ceu, wga, satimp, pdu,
          memflex, alphaedit, cft, cft_noconf, refusal, oracle_grad, oracle_revert,
          {use: simnpo, localizer: fisher_ratio}]
scorers: [recall, utility, {use: precision, params: {scores: raw}}, linkage, relearn]
report_every: 40
