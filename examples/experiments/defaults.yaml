# Every published method with its defaults. unlink.yaml has our own.
testbeds: [staged, isolated]
methods: [grad_ascent, grad_diff, npo, simnpo, idk_dpo, alt_po, rmu, undial, ceu, wga, satimp, pdu,
          memflex, alphaedit, cft, cft_noconf, refusal, task_vector, repselect, mudman, undo,
          oracle_grad, oracle_revert, {use: simnpo, localizer: fisher_ratio},
          {use: simnpo, localizer: wagle}, {use: simnpo, params: {sam_rho: 0.1}},
          {use: simnpo, params: {lat_epsilon: 2, lat_steps: 4}}]
scorers: [recall, utility, {use: precision, params: {scores: raw}}, linkage, relearn, audit]
report_every: 1000
