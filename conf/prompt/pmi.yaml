defaults: [direct, _self_]

method: pmi
