# A frozen sentence encoder with a linear head. model.name may be any other.
defaults: [pythia-14m, _self_]

name: sentence-transformers/all-MiniLM-L6-v2
kind: embedding
