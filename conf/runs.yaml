defaults:
  - _self_
  - tracking: default

show_test: false  # true shows Test scores, which must then play no part in any choice
last: 30  # how many of the latest runs and selections to print; null is all, as in result.json
out: null  # a folder for result.json
