# For texts with labels, in languages other than English. labels.yaml explains the keys.
settings:
  selector.max_hours: 0.15
  selector.keep_leaders: 9

candidates:
  tfidf: {model: tfidf}
  multilingual-minilm:
    model: minilm
    model.name: &encoder sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2
  multilingual-minilm-tuned: {model: minilm-tuned, model.name: *encoder, model.arguments.choose_epoch: false}
