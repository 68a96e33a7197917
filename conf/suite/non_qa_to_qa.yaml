# Min et al. (2021): from other tasks to question answering.
defaults: [starter, _self_]

name: non_qa_to_qa
