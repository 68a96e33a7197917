# FIESTA's halving: the worse half drops out each round. Needs selector.budget.
defaults:
  - base
  - _self_

method: sequential_halving
