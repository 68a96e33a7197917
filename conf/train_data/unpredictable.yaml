# A subset of UnpredicTable, sampled as in Chan et al. (2022).
defaults: [starter, _self_]

name: unpredictable
max_tasks: 5000
max_rows: 10
