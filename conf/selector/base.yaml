# Keys that all methods share. Choose a method with selector=NAME.
p_value: null # stop at a confidence of 1 - p; null is 0.05, but paired with only a budget spends it all
budget: null # runs to spend, reused and failed ones included
tolerance: null # accept a candidate this close to the best; null is 0.01 for race on Shotcaller's own scores, else 0
max_runs: null # give up after this many runs in all; null is 30 per candidate for race, else 200
min_runs: 10 # race names no winner that has played fewer draws
maximize: null # false if lower scores are better; null is true, except that a loss or error must say
logit: false # compare log(score / (1 - score)), for scores near 0 or 1; the tolerance is then in that unit
fixed_split: false # vary only the seed, so that the claim is about one split
seed: 0 # for the method's own choices and for ties
batch_size: 1 # the runs to keep under way at once; a launcher raises it to its workers
screen: false # drop clear losers after their first epochs or first run; no guarantee covers them
max_hours: null # stop early enough to refit and test the winner within this time; the first round can pass it
max_cost: null # the most that one command pays for served models, Test included, in the currency of their prices
samples: 7 # how many candidates an interval(...) gives; more keep the earlier ones

launch: true # false trains nothing and uses only logged runs
metric: null # the logged metric to select on; null is the Dev score
group_by: [] # params that identify a candidate
pair_by: [] # params that identify a draw; without any, runs are paired in the order they began
ignore: [] # params of another program that vary and have no bearing on the scores
reduce: last # last or best: the step at which a logged metric counts; best flatters noisy runs
filter: null # an MLflow filter string that narrows the runs
allow_test_metric: false # true allows selecting on a Test metric, which spoils it as a result
keep_leaders: null # keep the weights of only this many candidates; null keeps every run's
slice_rows: 16 # the rows of each Dev task in one slice of a race; for macro-F1, of each label
