# Zero-shot, by entailment.
defaults: [pythia-14m, _self_]

name: facebook/bart-large-mnli
kind: nli
