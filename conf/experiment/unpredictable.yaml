# @package _global_
# The protocol of Chan et al. (2022): GPT-2 large on 5,000 table tasks of at most 10 rows, the
# checkpoint chosen on 50 Dev tasks and reported on 52 Test tasks. It needs a GPU.
defaults:
  - override /model: gpt2-large
  - override /suite: metaicl
  - override /train_data: unpredictable

train_data:
  on_leak: drop  # the paper has no such check; one web row should not end a sweep
prompt:
  method: direct
  k: 16
  separator: newline
  overflow: cut_left
optim:
  lr: 5.0e-6
trainer:
  max_epochs: 5
  batch_size: 1
eval:
  max_rows: null
  max_dev_rows: 100
  demo_seeds: [100, 13, 21, 42, 87]
