# @package _global_
# For `select`: does fine-tuning on tables help, and at which learning rate? Minutes on a CPU.
train_data: {max_tasks: 12, max_rows: 8}
# Half of a starter task's pool and rows, so that the fresh Dev episode is all fresh.
prompt: {k: 10}
eval: {max_dev_rows: 14}
selector: {budget: 24}
tracking: {experiment: starter_study}

hydra:
  sweeper:
    params:
      trainer.max_epochs: 0,5
      optim.lr: 2e-5,2e-4
