"""Commands that are printed for the user to paste into a shell."""

import re
import shlex
from collections.abc import Iterable

from shotcaller.redaction import public_uri
from shotcaller.store.settings import TrackingSettings

_PLAIN = re.compile(r"(?!null$)[\w./:-]+", re.ASCII | re.IGNORECASE)


def command_line(command: str, words: Iterable[str], tracking: TrackingSettings) -> str:
    """The command with these arguments, on the store and the experiment that `tracking` names.

    A password in the store's address is left out.
    """
    place = [f"tracking.uri={_as_text(public_uri(tracking.uri))}"] if tracking.uri else []
    if tracking.experiment != TrackingSettings.experiment:
        place.append(experiment_override(tracking.experiment))
    return shlex.join(["shotcaller", command, *words, *place])


def experiment_override(name: str) -> str:
    """The argument that chooses an experiment, before any quoting for the shell."""
    return f"tracking.experiment={_as_text(name)}"


def _as_text(value: str) -> str:
    """In Hydra's grammar a backslash is special only before a quote, and before `${`."""
    if _PLAIN.fullmatch(value):
        return value
    value = re.sub(r"(\\*)(\$\{|\")", r"\1\1\\\2", value)
    return '"' + re.sub(r"\\+\Z", r"\g<0>\g<0>", value) + '"'
