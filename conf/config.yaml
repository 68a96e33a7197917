# The config of `train`, `eval` and `select`.
defaults:
  - _self_
  - model: pythia-14m
  - train_data: auto
  - suite: starter
  - prompt: direct
  - wording: null  # a named file of prompt keys
  - optim: adam
  - trainer: default
  - selector: race
  - tracking: default
  - hydra/preset: null  # follows hydra/launcher
  - experiment: null
  - debug: null

eval:
  split: test  # what `eval` scores: dev or test
  max_rows: null  # per task; Test takes a task's first rows, and null takes all
  max_dev_rows: null  # per Dev task, drawn by split_seed; null is max_rows, or else 100, or 500 of a fold
  demo_seeds: null  # a seed for each set of demonstrations on Test; null is five, and published tasks have no others
  max_new_tokens: 32  # the longest answer to a free-form task
  score_test: true  # false leaves the Test tasks unseen by `train` and `select`

plugins: []  # modules that register your own learners, metrics, sources or policies
seed: 0  # order of training, its demonstrations, and dropout
split_seed: 0  # the training sample, and the Dev demonstrations and rows
candidate: null  # a name of your own; null makes one from the settings
out: null  # a folder for result.json
dry_run: false  # true says what would be reused and launched, and logs nothing

hydra:
  sweep:
    dir: multirun  # the logs of jobs that a launcher runs
