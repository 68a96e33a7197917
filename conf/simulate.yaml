defaults:
  - selector: race
  - tracking: default
  - _self_

scores: null # a file of scores, or lm-eval's output folder; null reads the logged runs
candidates: [] # keep only these names; * and ? are wildcards
exclude: [] # leave out these names
draws: shared # shared, as in a real selection, or independent, as in the fiesta package
pilot: null # true forecasts from a few runs, false replays them; null forecasts under 20 each
split_seed: 0 # with selector.fixed_split, the split whose logged runs count
by: null # the unit of work: run, row, task or step; null goes by the file's columns
weigh: tasks # with by=row, what weighs equally: tasks or rows
epochs: 5 # with by=step, into how many parts a run's steps are cut
repeats: 500 # selections to simulate
plugins: [] # modules that register your own policies
out: null # a folder for result.json
