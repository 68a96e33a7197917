# @package _global_
# MetaICL's results table: 0-shot.
prompt: {method: direct, k: 0, separator: space}
trainer: {max_epochs: 0}
