# @package _global_
# MetaICL's results table: Channel MetaICL.
prompt: {method: channel, k: 16, separator: newline}
trainer: {max_epochs: 5}
