# TOFU with open-unlearning's settings and scoring. Keep the testbeds that you need.
testbeds:
  - {use: tofu-llama3.2-1b, auto: true}
  - {use: tofu-llama3.2-1b-forget05, auto: true}
  - {use: tofu-llama3.2-1b-forget01, auto: true}
  - {use: tofu-llama3.2-3b, auto: true}
  - {use: tofu-llama3.2-3b-forget05, auto: true}
  - {use: tofu-llama3.2-3b-forget01, auto: true}
  - {use: tofu-llama3.1-8b, auto: true}
  - {use: tofu-llama3.1-8b-forget05, auto: true}
  - {use: tofu-llama3.1-8b-forget01, auto: true}
  - {use: tofu-llama2-7b, auto: true}
  - {use: tofu-llama2-7b-forget05, auto: true}
  - {use: tofu-llama2-7b-forget01, auto: true}
methods:
  - {use: grad_diff, params: &paper {preset: paper, open_unlearning: true}}
  - {use: npo, params: *paper}
  - {use: simnpo, params: *paper}
scorers: [recall, utility, linkage, audit, {use: tofu, params: {open_unlearning: true}}]
objectives: [tofu_forget_quality, tofu_model_utility]
require: {}
