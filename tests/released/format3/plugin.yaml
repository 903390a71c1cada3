testbeds: [tiny]
methods: [{use: plugin.py:Ascent, params: {steps: 2}}]
scorers: [recall, utility, plugin.py:One]
objectives: [forgetting, utility]
require: {retain: 0.9, utility: 0.9}
