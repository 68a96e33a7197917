# Tasks made from your own tables: set path.
defaults: [starter, _self_]

name: tables
