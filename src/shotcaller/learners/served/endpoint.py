"""Which model on which server gets the rows, and which key goes along."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import ip_address
from urllib.parse import urlsplit

from shotcaller.errors import HaltError

_OPENAI = "https://api.openai.com"


@dataclass(frozen=True)
class Endpoint:
    """All that is known of a served model without asking it. An export holds this, and no key."""

    name: str
    base_url: str
    revision: str | None = None  # the user's own mark, for when the model behind the name changes

    @property
    def host(self) -> str:
        return urlsplit(self.base_url).netloc

    @property
    def is_on_this_machine(self) -> bool:
        name = urlsplit(self.base_url).hostname or ""
        with suppress(ValueError):
            return ip_address(name).is_loopback
        return name == "localhost"

    @property
    def owns_openai_variables(self) -> bool:
        """Whether OPENAI_API_KEY and its like are meant for this host."""
        meant_for = os.environ.get("OPENAI_BASE_URL") or _OPENAI
        return all(f"{url}/".startswith(f"{_OPENAI}/") for url in (self.base_url, meant_for))

    @property
    def own_variable(self) -> str:
        """A variable that says by its name which host its key is for. a-b.c has not a.b.c's."""
        return "SHOTCALLER_KEY_" + re.sub(r"\W", "_", re.sub("[-_]", "__", self.host)).upper()

    def key_variable(self, given: str | None) -> str | None:
        """The variable whose key this host gets, if any. `given` is `model.api_key_env`."""
        if given or self.own_variable in os.environ:
            return given or self.own_variable
        return "OPENAI_API_KEY" if self.owns_openai_variables else None

    def key(self, given: str | None) -> str | None:
        """That variable's value."""
        if not (variable := self.key_variable(given)):
            return None
        key = os.environ.get(variable, "").strip()
        if not re.fullmatch(r"[!-~]+", key):
            # What does not look like a variable's name may be the key itself.
            named = (
                variable
                if re.fullmatch(r"[A-Z\d]{1,16}(_+[A-Z\d]{1,16})*", variable)
                else "of model.api_key_env"
            )
            raise HaltError(
                f"the variable {named} holds no key for {self.host}: export the key in it, or "
                "give the name of another variable as model.api_key_env"
            )
        return key
