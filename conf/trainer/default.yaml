max_epochs: 5  # 0 scores the model as it is
batch_size: null  # rows in one pass, over all devices together; null is 1, or 32 for an encoder
loss_on: query  # or all_outputs: every demonstration's output too, in the same pass
devices: 1  # processes that share the batches and scoring of one run, each with its own GPU if any
accumulate_grad_batches: 1  # batches in one step of the optimiser
gradient_checkpointing: false  # the same gradients in less memory, for a second forward pass
lora_rank: null  # trains adapters of this rank instead of the weights; needs the `lora` extra
lora_alpha: 16  # the adapters' output is scaled by lora_alpha / lora_rank
save_every_seconds: 300  # an epoch saves the state to resume from once this long has passed
callbacks: []  # Lightning callbacks, each with its class as _target_; see docs/models.md
