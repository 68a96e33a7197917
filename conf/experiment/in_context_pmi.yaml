# @package _global_
# MetaICL's results table: PMI In-context.
prompt: {method: pmi, k: 16, separator: space}
trainer: {max_epochs: 0}
