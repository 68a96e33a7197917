# Min et al. (2021): from other tasks to paraphrase detection.
defaults: [starter, _self_]

name: non_paraphrase_to_paraphrase
