# The fewest runs, and a posterior, which overstates where candidates are close.
defaults:
  - base
  - _self_

method: paired
