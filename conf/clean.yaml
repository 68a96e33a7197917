defaults:
  - _self_
  - tracking: default

keep_leaders: 1  # how many candidates of each selection keep the weights of their best run; runs of no selection are ranked by Dev
confirm: false  # true deletes; false only lists
out: null  # a folder for result.json
