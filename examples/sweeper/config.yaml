model: logistic # logistic, neighbours, tree or bayes
seed: 0 # the sweeper sets both seeds for each run
split_seed: 0
