defaults: [pythia-14m, _self_]

name: google/flan-t5-small
