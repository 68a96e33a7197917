# Min et al. (2021): from question answering to other question answering.
defaults: [starter, _self_]

name: qa_to_qa
