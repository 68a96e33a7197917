"""YAML whose values stay text: to YAML itself, `no` is false and `007` is 7."""

from typing import Any

import yaml

_MAX_SIZE = 1_000_000


def compose(text: str) -> yaml.Node | None:
    """The document's tree. Aliases can make a few lines stand for billions, so it is measured."""
    too_large = yaml.YAMLError(f"more than {_MAX_SIZE:,} characters or values")
    if len(text) > _MAX_SIZE:
        raise too_large
    root: yaml.Node | None = yaml.compose(text, yaml.BaseLoader)
    nodes = [root]
    for node in nodes:  # The list grows as it is read.
        if isinstance(node, yaml.MappingNode):
            nodes += [part for pair in node.value for part in pair]
        elif isinstance(node, yaml.SequenceNode):
            nodes += node.value
        if len(nodes) > _MAX_SIZE:
            raise too_large
    return root


def construct(node: yaml.Node | None) -> Any:
    """A node as text, lists and dicts."""
    return node and yaml.BaseLoader("").construct_object(node, deep=True)
