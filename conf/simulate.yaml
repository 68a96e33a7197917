defaults:
  - selector: paired
  - tracking: default
  - _self_

scores: null # a JSON or CSV file of scores; null reads the logged runs
candidates: [] # keep only these names; * and ? are wildcards
exclude: [] # leave out these names
draws: shared # shared, as in a real selection, or independent, as in the fiesta package
pilot: null # true forecasts from a few runs, false replays them; null forecasts under 20 each
split_seed: 0 # with selector.fixed_split, the split whose logged runs count
repeats: 500 # selections to simulate
out: null # a folder for result.json
