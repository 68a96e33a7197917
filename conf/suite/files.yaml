# Your own tasks: set root, dev and test.
defaults: [starter, _self_]

name: files
