# @package _global_
# MetaICL's results table: Multi-task 0-shot.
prompt: {method: direct, k: 0, separator: newline}
trainer: {max_epochs: 5}
