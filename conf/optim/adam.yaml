# A null is the learner's own value: first a language model's, and then an encoder's.
lr: null  # 2e-5 or 1e-4
weight_decay: 0.0  # decoupled, as in AdamW
schedule: null  # constant or linear, which falls to zero at the last step
warmup_steps: null  # 0 or 0.1; a number below 1 is a share of all steps
clip_norm: 1.0  # null does not clip
