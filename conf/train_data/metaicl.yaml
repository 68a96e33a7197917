# The 90 Train tasks, or a published setting's own list. path defaults to suite.root.
defaults: [starter, _self_]

name: metaicl
