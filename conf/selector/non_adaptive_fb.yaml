# FIESTA's baseline for a fixed budget: equal shares. Needs selector.budget.
defaults:
  - base
  - _self_

method: non_adaptive_fb
