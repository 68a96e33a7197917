# A model behind an OpenAI-compatible server. Give it model.name and model.base_url.
defaults: [pythia-14m, _self_]

name: served
kind: served
