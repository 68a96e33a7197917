# @package _global_
# MetaICL's results table: Channel Multi-task 0-shot.
prompt: {method: channel, k: 0, separator: newline}
trainer: {max_epochs: 5}
