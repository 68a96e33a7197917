defaults: [pythia-14m, _self_]

name: EleutherAI/pythia-70m
