# One data set, divided into training, Dev and Test rows: set root.
defaults: [starter, _self_]

name: single
