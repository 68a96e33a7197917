defaults: [pythia-14m, _self_]

name: distilbert/distilgpt2
