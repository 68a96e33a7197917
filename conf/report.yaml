defaults:
  - selector: race  # left as it is, the selection's own settings hold
  - tracking: default
  - _self_

run: null  # the id of a selection or a sweep; null is the experiment as it stands
score_test: false  # true first scores every candidate of the selection on Test, which is a look at Test
seeds: 3  # with score_test, the most runs to score of each candidate
plugins: []  # modules that register your own policies and, for score_test, learners, metrics or sources
out: outputs/report  # the folder for report.html, tables/, figures/ and result.json
