# Kim and Nelson's procedure, with a proven guarantee. Needs selector.tolerance.
defaults:
  - base
  - _self_

method: kn
