# Min et al. (2021): from other tasks to natural language inference.
defaults: [starter, _self_]

name: non_nli_to_nli
