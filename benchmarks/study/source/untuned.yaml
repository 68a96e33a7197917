# @package _global_
candidate: untuned
trainer: {max_epochs: 0}
