defaults:
  - _self_
  - tracking: default

run: null  # the id of a run, or of a selection for its winner; null is the latest selection
rows: false  # true lets the folder hold your rows: demonstrations, or those that an estimator needs
register: null  # a name under which MLflow's registry gets a new version
plugins: []  # the module that registers your own learner, which the folder then carries for MLflow
out: null  # the model's folder, which must be new or empty
