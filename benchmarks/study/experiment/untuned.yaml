# @package _global_
# MetaICL's six methods that need no training, raced on the Dev tasks.
defaults:
  - study
  - override /selector: race
  - _self_

prompt: {separator: space}
trainer: {max_epochs: 0}
selector: {tolerance: 0.02, max_runs: 60}

hydra:
  sweeper:
    params:
      prompt.method: direct,pmi,channel
      prompt.k: 0,16
