max_epochs: 5  # 0 scores the model as it is
batch_size: 1
loss_on: query  # or all_outputs: every demonstration's output too, in the same pass
devices: 1  # processes that share the batches and scoring of one run, each with its own GPU if any
