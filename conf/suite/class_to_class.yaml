# Min et al. (2021): from classification tasks to other classification tasks.
defaults: [starter, _self_]

name: class_to_class
