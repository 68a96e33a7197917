defaults: [direct, _self_]

method: channel
