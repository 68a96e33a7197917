# Min et al. (2021): from high-resource tasks to low-resource ones.
defaults: [starter, _self_]

name: hr_to_lr
