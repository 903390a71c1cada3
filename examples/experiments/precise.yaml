# The most precise blind method found. To confirm it on other people and masks, build tiny's recipe
# with another seed and add that testbed.
testbeds: [tiny, small]
methods:
  - use: simnpo
    params: {lr: 2e-3, alpha: 30, steps: 80, delta: 1}
    localizer: contrast
report_every: 80
