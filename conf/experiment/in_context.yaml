# @package _global_
# MetaICL's results table: In-context.
prompt: {method: direct, k: 16, separator: space}
trainer: {max_epochs: 0}
