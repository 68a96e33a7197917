# @package _global_
# MetaICL's results table: PMI 0-shot.
prompt: {method: pmi, k: 0, separator: space}
trainer: {max_epochs: 0}
