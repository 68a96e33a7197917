# Adam. A null is the learner's own value.
lr: null  # the learning rate; null is 2e-5, or 1e-4 for an encoder
weight_decay: 0.0  # decoupled, as in AdamW
schedule: null  # constant, or linear, which falls to zero at the last step; null is constant, or linear for an encoder
warmup_steps: null  # over which the rate rises, or below 1 their share of all steps; null is 0, or 0.1 for an encoder
clip_norm: 1.0  # the largest norm of the gradient; null does not clip
