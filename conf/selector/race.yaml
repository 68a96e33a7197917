# A verdict about new rows, with a confidence of 1 - p at any gap and whenever it stops.
defaults:
  - base
  - _self_

method: race # set by choosing selector=NAME
