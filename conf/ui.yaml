defaults:
  - _self_
  - tracking: default

port: 5000  # on 127.0.0.1
out: null  # a folder for result.json
