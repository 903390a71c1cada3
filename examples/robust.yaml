# The methods that are built against relearning, each with its own search space.
testbeds: [tiny]
search: {kind: random, samples: 8, validation: true}
methods:
  - {use: npo, space: default}
  - {use: npo, space: default, params: {sam_rho: {log: [0.001, 0.3]}}}
  - {use: npo, space: default, params: {lat_epsilon: {log: [0.3, 10]}}}
  - {use: npo, space: default, localizer: {use: wagle, space: default}}
  - {use: repselect, space: default}
  - {use: mudman, space: default}
  - {use: undo, space: default}
  - {use: task_vector, space: default}
objectives: [forgetting, linkage]
