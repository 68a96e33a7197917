# A verdict that is wrong with a probability of at most p, at any gap and whenever it stops.
defaults:
  - base
  - _self_

method: race
