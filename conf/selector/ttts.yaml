# FIESTA's top-two Thompson sampling, for a fixed confidence.
defaults:
  - base
  - _self_

method: ttts
