defaults:
  - _self_
  - tracking: default

run: null  # the id of a run, or of a selection for its winner; null is the latest selection
out: null  # the model's folder, which must be new or empty
