"""Keeping secrets out of whatever is shown or stored.

Settings hold real values, so that plug-ins get them. Identities hash `without_secrets` of them, and
`public` is what is stored or shown. A message may quote a secret anywhere, so a command also
remembers those that it was given, and `without_credentials` takes them out of any text.
"""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

HIDDEN = "<hidden>"

_FOR_USERS_CODE = ("arguments", "callbacks")  # under these keys, the user chooses the names
_SECRET_NAME = re.compile(
    r"(passw(or)?d|passphrase|secret|credentials?|authorization|webhook(_url)?"
    r"|(^|_)(pwd|pw|pass|auth|cookies?|bearer|jwt)"
    r"|(api|access|secret|private|auth|account|license|subscription)_?key(_id)?|token)$"
)
_NO_SECRET_NAME = re.compile(
    r"(^|_)(pad|eos|bos|unk|sep|cls|mask|start|end|stop|special|max|min|per|first|last"
    r"|low|high|band|forward|backward|single|second|multi)_(token|pass)$"
)
# `yes_token=Yes` is a word of a vocabulary, and sets a score. No service issues such a token.
_ANY_TOKEN = re.compile(r"(?!.*(api|access|auth|bearer|secret|session|refresh|hf|db)_).+_token")
_OF_A_VOCABULARY = re.compile(r"""['"]?(\W?[^\W\d_]{1,10}|<\S+>|\[\S+\]|\d{1,6}|\W{1,4})['"]?""")
_SECRET_IN_QUERY = re.compile(r"key|sig|signature|code|s[ekt]|expires|x-(amz|goog)-.*", re.I)
_SECRET_VALUE = re.compile(
    r"\b(Bearer [\w.~+/=-]{8,}|(sk-(\w+-){,2}|hf_|gh[opsu]_|github_pat_|xox[abp]-[\d-]+"
    r"|AKIA|AIza|eyJ)[A-Za-z\d]{16}[\w.-]*)"
)
_RANDOM = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w+/=-]{16,}")
_ENCLOSED = r"""(?:\w+ )?\$\{[^}]*\}|'[^']*'|"[^"]*"|\[[^\]]*\]|\{[^}]*\}"""
_NAME = r"(?<![\w-])(?P<name>[\w-]+)"
_ASSIGNED = re.compile(rf"""{_NAME}=(?=(?P<value>{_ENCLOSED}|[^\s,;&'"\]}}]+))""")
_IN_OVERRIDE = re.compile(rf"""{_NAME}[=:] *(?=(?P<value>{_ENCLOSED}|[^,;&'"\]}}]+))""")
_NO_SECRET_VALUE = re.compile(r"null|none|true|false|\d{,3}", re.I)
_VARIABLE = re.compile(r"\$\{\s*oc\.env:\s*['\"]?(\w+)")
_REFERENCE = re.compile(r"""['"]?(Bearer |Basic |Token )?\$\{[^},]*\}['"]?""")
_SHORTEST_IN_TEXT = 6  # a shorter one would be found in every sentence

_AUTHORITY = re.compile(r"[^/?#\n]*")
_HOST_AND_PORT = re.compile(r"(\[[^\]@]*\]|[^:@]*)(:\d+)?")
_REST_OF_A_PASSWORD = re.compile(r"[?#][^\s=]*@")  # of `user:123#x@host`; a query has a =
_QUERY = re.compile(r"(://[^\s?]*)\?\S*")

# What to show in the place of each text that this command must not show.
stand_ins: dict[str, str] = {}


def is_secret(name: str, value: object = "") -> bool:
    """Whether an argument or a variable of this name, with this value, is plainly a secret."""
    if isinstance(value, bool | float | None) or (isinstance(value, int) and value < 1000):
        return False
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[-. ]", "_", name).lower().rstrip("_0123456789")
    if name in ("PWD", "OLDPWD") and str(value).startswith("/"):
        return False
    if words.endswith("key") and _RANDOM.fullmatch(str(value)):
        return True
    if _ANY_TOKEN.fullmatch(words) and _OF_A_VOCABULARY.fullmatch(str(value)):
        return False
    return bool(_SECRET_NAME.search(words)) and not _NO_SECRET_NAME.search(words)


def variables_in(written: object) -> dict[str, str]:
    """The environment's variables that a config reads, given before it is resolved."""
    return {
        name: os.environ[name] for name in _VARIABLE.findall(str(written)) if name in os.environ
    }


def secret_variables() -> dict[str, str]:
    """The environment's variables that are plainly secrets."""
    return {name: v for name, v in os.environ.items() if len(v) >= 8 and is_secret(name, v)}


def remember(config: Any, variables: Iterable[str] = (), all_users: bool = False) -> None:
    """Notes a config's secrets, and the values of `variables`, as never to be shown.

    With `all_users`, every key is the user's own, as in a Hydra app's config.
    """

    def note(name: str, value: Any, is_users: bool) -> None:
        logins = _logins(text := str(value))
        stand_ins.update({f"{login}@": "" for login in logins})
        if is_users:
            found = [login.partition(":")[2] or login for login in logins]
            found += [match["value"] for match in _secrets_in(text, _ASSIGNED)]
            found += [match[0] for match in _SECRET_VALUE.finditer(text)]
            found += [text] if is_secret(name, value) else []
            stand_ins.update({one: HIDDEN for one in found if one and one not in stand_ins})
            # A shell or a script may have put a variable's value here.
            named.extend(key for key, secret in secrets.items() if secret in text)

    secrets, named = secret_variables(), list(variables)
    _mapped(config, note, "", all_users)
    stand_ins.update({os.environ[k]: f"${{oc.env:{k}}}" for k in named if os.environ[k]})


def without_secrets(config: Any, all_users: bool = False) -> Any:
    """The config as identities take it: the same whatever its secrets are."""
    return _mapped(config, _without_secret, "", all_users)


def public(config: Any, all_users: bool = False) -> Any:
    """The config as it is stored and shown: a plug-in's argument names the variable it is from."""

    def shown(name: str, value: Any, is_users: bool) -> Any:
        if is_users and isinstance(value, str):
            value = _replaced(value, _from_variables())
            if _REFERENCE.fullmatch(value):
                return value
        return _without_secret(name, value, is_users)

    return _mapped(config, shown, "", all_users)


def public_override(text: str, all_users: bool = False) -> str:
    """The same for one `key=value` of a command line."""
    key, _, value = text.partition("=")
    if not (all_users or {*key.split(".")} & {*_FOR_USERS_CODE, "mix", "train_data", "launcher"}):
        return text if key.lstrip("+").startswith("prompt.") else without_credentials(text)
    is_named_so = any(is_secret(name, value) for name in key.lstrip("+").split("."))
    if is_named_so and not _NO_SECRET_VALUE.fullmatch(value):
        return text if _REFERENCE.fullmatch(value) else f"{key}={stand_ins.get(value, HIDDEN)}"
    return (
        f"{key}={_with_marks(_replaced(value, _from_variables(only_secrets=True)), _IN_OVERRIDE)}"
    )


def withheld(config: Any) -> list[str]:
    """The names of the arguments in a stored config that have a stand-in for their value."""
    names = []

    def look(name: str, value: Any, is_users: bool) -> None:
        if is_users and isinstance(value, str) and (HIDDEN in value or _VARIABLE.search(value)):
            names.append(name)

    _mapped(config, look, "", False)
    return names


def without_credentials(text: str) -> str:
    """`text` without this command's secrets, and any URI's user, password and query string."""
    pieces = text.split("://")
    rests = map(_without_user, pieces[:-1], pieces[1:])
    text = _QUERY.sub(r"\1", "://".join([pieces[0], *rests]))
    return _with_marks(_replaced(text, stand_ins), _ASSIGNED)


def without_given_secrets(text: str) -> str:
    """`text` without this command's secrets. It may be a user's row, so nothing is guessed."""
    return _replaced(text, stand_ins) if len(text) >= _SHORTEST_IN_TEXT else text


def public_uri(uri: str) -> str:
    """The same for a text that is one URI, whose query may then hold spaces too."""
    scheme, separator, rest = uri.partition("://")
    return f"{scheme}://{_without_user(scheme, rest).partition('?')[0]}" if separator else uri


def _mapped(value: Any, change: Callable[[str, Any, bool], Any], name: str, is_users: bool) -> Any:
    """Changes each value of a config, given its name and whether the user chose that name."""
    if isinstance(value, Mapping):
        inherits = is_users and is_secret(name)
        return {
            key: inner
            if key == "prompt" and not is_users  # users' text, in which anything may stand
            else _mapped(
                inner, change, name if inherits else str(key), is_users or key in _FOR_USERS_CODE
            )
            for key, inner in value.items()
        }
    if isinstance(value, list | tuple):
        return [_mapped(inner, change, name, is_users) for inner in value]
    return change(name, value, is_users)


def _without_secret(name: str, value: Any, is_users: bool) -> Any:
    if is_users and value != "" and is_secret(name, value):
        return HIDDEN
    if not isinstance(value, str):
        return value
    if not is_users:
        return public_uri(value) if _logins(value) else value
    secrets = dict.fromkeys(_from_variables(only_secrets=True), HIDDEN)
    return _with_marks(_replaced(value, secrets), _ASSIGNED)


def _from_variables(only_secrets: bool = False) -> dict[str, str]:
    return {
        text: stand_in
        for text, stand_in in stand_ins.items()
        for name in _VARIABLE.findall(stand_in)
        if not only_secrets or is_secret(name, text)
    }


def _replaced(text: str, by: Mapping[str, str]) -> str:
    """A short secret may be part of an ordinary word, as `postgres` is of `postgresql`."""
    if text in by:
        return by[text]
    patterns = [
        re.escape(one)
        if len(one) >= 2 * _SHORTEST_IN_TEXT or one[-1] == "@"
        else rf"(?<![^\W_]){re.escape(one)}(?![^\W_])"
        for one in sorted(by, key=len, reverse=True)
        if len(one) >= _SHORTEST_IN_TEXT and one in text
    ]
    if not patterns:
        return text
    return re.sub("|".join([r"\$\{oc\.env:\w+", *patterns]), lambda m: by.get(m[0], m[0]), text)


def _secrets_in(text: str, pairs: re.Pattern[str]) -> list[re.Match[str]]:
    def is_in_query(match: re.Match[str]) -> bool:
        before = text[: match.start()]
        return "://" in before and before[-1] in "?&" and bool(_SECRET_IN_QUERY.fullmatch(match[1]))

    return [
        match
        for match in pairs.finditer(text)
        if is_secret(match["name"], match["value"]) or is_in_query(match)
        if not _REFERENCE.fullmatch(match["value"])
        if not _NO_SECRET_VALUE.fullmatch(match["value"])
    ]


def _with_marks(text: str, pairs: re.Pattern[str]) -> str:
    """Hides logins, tokens and secret `name=value` pairs, and keeps what says which data it is."""
    for login in _logins(text):
        if not _VARIABLE.search(login.partition(":")[2] if login[:1] != "$" else login):
            text = text.replace(f"://{login}@", f"://{HIDDEN}@")
    end = len(text)
    for match in reversed(_secrets_in(text, pairs)):
        if match.end("value") <= end:
            text = f"{text[: match.start('value')]}{HIDDEN}{text[match.end('value') :]}"
            end = match.start()
    return _SECRET_VALUE.sub(HIDDEN, text)


def _logins(text: str) -> list[str]:
    """What stands between the `://` and the `@` of each URI."""
    pieces = text.split("://")
    kept = map(_without_user, pieces[:-1], pieces[1:])
    return [rest[: -len(k) - 1] for rest, k in zip(pieces[1:], kept, strict=True) if k != rest]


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
