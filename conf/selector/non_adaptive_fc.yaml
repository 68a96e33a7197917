# FIESTA's baseline for a fixed confidence: every candidate runs in every round.
defaults:
  - base
  - _self_

method: non_adaptive_fc
