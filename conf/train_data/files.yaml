# Your own tasks: set path.
defaults: [starter, _self_]

name: files
