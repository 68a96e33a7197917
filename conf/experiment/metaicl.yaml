# @package _global_
# MetaICL's results table: MetaICL.
prompt: {method: direct, k: 16, separator: newline}
trainer: {max_epochs: 5}
