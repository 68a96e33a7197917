# @package _global_
# MetaICL's results table: Channel 0-shot.
prompt: {method: channel, k: 0, separator: space}
trainer: {max_epochs: 0}
