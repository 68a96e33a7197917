lr: 2.0e-5
weight_decay: 0.0  # decoupled, as in AdamW
schedule: constant  # or linear, which falls to zero at the last step
warmup_steps: 0
clip_norm: 1.0  # null does not clip
