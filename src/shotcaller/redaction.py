"""Keeping secrets out of whatever is shown or stored."""

import re

_AUTHORITY = re.compile(r"[^/?#\n]*")
_HOST_AND_PORT = re.compile(r"(\[[^\]@]*\]|[^:@]*)(:\d+)?")
_REST_OF_A_PASSWORD = re.compile(r"[?#][^\s=]*@")  # of `user:123#x@host`; a query has a =
_QUERY = re.compile(r"(://[^\s?]*)\?\S*")


def without_credentials(text: str) -> str:
    """`text` without the user, password and query string of any URI in it."""
    pieces = text.split("://")
    rests = map(_without_user, pieces[:-1], pieces[1:])
    return _QUERY.sub(r"\1", "://".join([pieces[0], *rests]))


def public_uri(uri: str) -> str:
    """The same for a text that is one URI, whose query may then hold spaces too."""
    scheme, separator, rest = uri.partition("://")
    return f"{scheme}://{_without_user(scheme, rest).partition('?')[0]}" if separator else uri


def _without_user(before: str, rest: str) -> str:
    """`rest` follows a URI's `://`, and may run on into a sentence.

    People paste passwords unquoted, so one may hold spaces and any of `@/?#`. Where the URI's
    authority is no plain host, all is dropped up to the last `@` that can end a password.
    """
    line = rest.partition("\n")[0]
    authority = _AUTHORITY.findall(line)[0]
    # A database's driver takes `user:1/2@host` for a password, and a web client for a path.
    port_is_certain = before.lower().endswith(("http", "https")) or ":" not in authority
    if ":" in authority and _REST_OF_A_PASSWORD.match(line, len(authority)):
        port_is_certain = False
    if _HOST_AND_PORT.fullmatch(authority) and port_is_certain:
        return rest
    ends = [match.end() for match in re.finditer("(?<!/)@", line)] or [line.rfind("@") + 1]
    return rest[ends[-1] :]
