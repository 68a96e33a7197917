# @package _global_
# Every step of a run in seconds, logged apart from real results.
train_data: {max_tasks: 2, max_rows: 6}
trainer: {max_epochs: 2}
prompt: {k: 4}
eval: {max_rows: 6, max_dev_rows: 6, demo_seeds: [100], max_new_tokens: 4}
tracking: {experiment: debug}
