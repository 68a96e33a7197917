defaults:
  - tracking: default
  - _self_

runs: ["1", "2"]  # one or two: ids of runs, names of candidates, or ranks in the latest selection
split: dev  # or test, for which a candidate is its best run on Dev that has Test scores
show: 10  # how many confusions and rows to print; result.json has them all
plugins: []  # modules that register your own metrics
out: null  # a folder for result.json
