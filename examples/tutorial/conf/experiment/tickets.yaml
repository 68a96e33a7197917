# @package _global_
# conf/experiment/tickets.yaml
defaults:
  - override /train_data: files
  - override /suite: files

train_data: {path: earlier.csv}
suite: {dev: [urgency.csv], test: [team.csv]}
prompt: {k: 4}
optim: {lr: 1e-4}
eval: {max_dev_rows: 8}  # half of the Dev rows, so that a second draw has the other half
