# @package _global_
# Number of training tasks, drawn from the whole corpus.
defaults: [unpredictable, _self_]

train_data:
  subset: full

hydra:
  sweeper:
    params:
      train_data.max_tasks: 40,200,1000,5000,25000
