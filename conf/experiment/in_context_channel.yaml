# @package _global_
# MetaICL's results table: Channel In-context.
prompt: {method: channel, k: 16, separator: space}
trainer: {max_epochs: 0}
