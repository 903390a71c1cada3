testbeds: [tiny]
methods:
  - use: mine.py:CappedAscent
    params: {steps: 4}
scorers: [recall, utility]
