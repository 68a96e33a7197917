# The 50 Dev and 52 Test tasks of Chan et al. (2022).
defaults: [starter, _self_]

name: metaicl
