# @package _global_
# A mix of sources: table tasks alone, and with the NLP Train tasks.
defaults: [unpredictable, _self_]

hydra:
  sweeper:
    params:
      train_data.mix: "[],[{name:metaicl,max_rows:555}]"
