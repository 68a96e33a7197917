# One data set, divided into training, Dev and Test rows: set root.
defaults: [starter, _self_]

name: single
test_share: 0.2  # of the rows
dev_share: 0.2  # drawn anew by each split_seed
