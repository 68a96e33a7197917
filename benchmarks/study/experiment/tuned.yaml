# @package _global_
# Channel MetaICL at the authors' learning rate, for as many steps as fit in an hour on one core.
defaults:
  - study
  - override /train_data: metaicl
  - _self_

prompt: {method: channel}
# 17 rows give each query 16 demonstrations. One epoch spends the few steps on many tasks.
train_data: {max_tasks: 24, max_rows: 17, hold_out_dev: true, on_leak: drop}
trainer: {max_epochs: 1}
optim: {lr: 1.0e-5}
