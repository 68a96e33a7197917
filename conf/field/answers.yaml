# For free-form answers, and for rows with options of their own. labels.yaml explains the keys.
settings:
  selector.max_hours: 0.15
  selector.keep_leaders: 9
  prompt.template: "Input: {input}\nOutput:"

candidates:
  smollm2-prompted: {model: smollm2-135m, prompt.k: 8, prompt.separator: space, trainer.max_epochs: 0}
  flan-t5-small-prompted: {model: flan-t5-small, prompt.k: 2, trainer.max_epochs: 0}
  flan-t5-base-prompted: {model: flan-t5-small, model.name: google/flan-t5-base, prompt.k: 2, trainer.max_epochs: 0}
  flan-t5-small-tuned: &tuned {model: flan-t5-small, prompt.k: 0, trainer.batch_size: 16, optim.lr: 5.0e-4}
  smollm2-tuned: {<<: *tuned, model: smollm2-135m, prompt.separator: space, optim.lr: 1.0e-4}
  flan-t5-base-tuned: {<<: *tuned, model.name: google/flan-t5-base, optim.lr: 3.0e-4}
