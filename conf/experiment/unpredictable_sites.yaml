# @package _global_
# Training source: 1,000 tasks from one web site each.
defaults: [unpredictable, _self_]

train_data:
  max_tasks: 1000

hydra:
  sweeper:
    params:
      train_data.subset: support-google-com,w3-org,msdn-microsoft-com,en-wikipedia-org,cram-com
