# @package _global_
# Training source: the 90 NLP Train tasks in place of tables.
defaults:
  - unpredictable
  - _self_
  - override /train_data: metaicl

train_data:
  max_rows: 555  # at most 50,000 rows an epoch, as with the tables
