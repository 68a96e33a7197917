defaults:
  - selector: race  # left as it is, the selection's own settings hold
  - tracking: default
  - _self_

run: null  # the id of a selection; null is the experiment's latest
plugins: []  # modules that register your own policies
out: outputs/report  # the folder for report.html, tables/, figures/ and result.json
