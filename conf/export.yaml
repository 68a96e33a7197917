defaults:
  - _self_
  - tracking: default

run: null  # the id of a run, or of a selection for its winner; null is the latest selection
rows: false  # true lets the folder hold training rows, for a model that is fitted again from them
out: null  # the model's folder, which must be new or empty
