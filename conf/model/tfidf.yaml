# Word and character features, with a linear model.
defaults: [pythia-14m, _self_]

name: tfidf
kind: tfidf
