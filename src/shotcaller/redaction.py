"""Keeping secrets out of whatever is shown or stored."""

import re


def without_credentials(text: str) -> str:
    """`text` without the user, password and query string of any URI in it."""
    text = re.sub(r"(?<=://)(?!/)\S*@", "", text)
    return re.sub(r"(://[^\s?]*)\?\S*", r"\1", text)
