"""The terminal. Results go to `out`; progress and messages go to `err`."""

from rich.console import Console

# Without markup, a name such as "[bold]" or ":smile:" is printed as it is.
out = Console(markup=False, emoji=False, highlight=False)
err = Console(markup=False, emoji=False, highlight=False, stderr=True)
