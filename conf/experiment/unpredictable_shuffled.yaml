# @package _global_
# Shuffled labels: does the gain need the right answers, or only the format?
defaults: [unpredictable, _self_]

hydra:
  sweeper:
    params:
      train_data.shuffle_labels: false,true
