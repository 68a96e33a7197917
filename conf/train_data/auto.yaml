# The file's own training rows under suite=single, and otherwise the starter tasks.
defaults: [starter, _self_]

name: null
