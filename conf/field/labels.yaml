# For English texts with labels. Copy this file, change it, and give the copy as field=my.yaml.
settings:  # of every candidate
  selector.max_hours: 0.15  # with the start and the report, that is within ten minutes
  selector.keep_leaders: 9  # each candidate keeps the weights of only its best run

# Where time is short, the earlier ones go first. {labels} stands for the labels' names.
candidates:
  tfidf: {model: tfidf}
  minilm: {model: minilm}
  mpnet: {model: minilm, model.name: sentence-transformers/all-mpnet-base-v2}
  flan-t5-small-prompted: &prompted
    model: flan-t5-small
    prompt.template: "{input}\n\nWhich of these fits best: {labels}?"
    prompt.k: 0
    trainer.max_epochs: 0
  flan-t5-base-prompted: {<<: *prompted, model.name: google/flan-t5-base}
  bart-mnli: {model: bart-mnli}
  # Its rate falls to zero, and a few dozen rows cannot rank its epochs, so it keeps the last.
  minilm-tuned: &tuned {model: minilm-tuned, model.arguments.choose_epoch: false}
  flan-t5-small-tuned: {<<: *prompted, trainer.max_epochs: 5, trainer.batch_size: 16, optim.lr: 5.0e-4}
  mpnet-tuned: {<<: *tuned, model.name: sentence-transformers/all-mpnet-base-v2, optim.lr: 3.0e-5}
