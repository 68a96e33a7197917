# Shared draws cancel the luck of a split. For a confidence, a budget or both.
defaults:
  - base
  - _self_

method: paired
