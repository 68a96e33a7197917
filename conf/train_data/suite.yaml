# The training rows of suite=single.
defaults: [starter, _self_]

name: suite
