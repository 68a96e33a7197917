# Min et al. (2021): from other tasks to classification.
defaults: [starter, _self_]

name: non_class_to_class
