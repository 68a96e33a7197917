"""The policies by name. Importing this module registers the built-in ones."""

from shotcaller import plugins
from shotcaller.errors import ShotcallerError
from shotcaller.selection.history import History
from shotcaller.selection.policy import Policy
from shotcaller.selection.posterior import Posterior
from shotcaller.selection.posterior_policies import NonAdaptiveConfidence, Paired, TopTwoThompson
from shotcaller.selection.race import Race
from shotcaller.selection.round_policies import KimNelson, NonAdaptiveBudget, SequentialHalving
from shotcaller.selection.settings import SelectorSettings
from shotcaller.selection.user_policy import UserPolicy

BUILT_IN: dict[str, type[Policy]] = {
    "paired": Paired,
    "race": Race,
    "kn": KimNelson,
    "ttts": TopTwoThompson,
    "non_adaptive_fc": NonAdaptiveConfidence,
    "sequential_halving": SequentialHalving,
    "non_adaptive_fb": NonAdaptiveBudget,
}
for _name, _policy in BUILT_IN.items():
    plugins.register("policy", _name)(_policy)


def policy_class(method: str) -> type[Policy]:
    """The class behind a name. All users' policies have the same, whether registered or not."""
    plugin = plugins.find("policy", method) if method in plugins.names("policy") else None
    return plugin.code if plugin and plugin.version is None else UserPolicy


def policy_for(settings: SelectorSettings, candidates: int) -> Policy:
    """The policy that `settings.method` names, ready for one selection."""
    try:
        plugin = plugins.find("policy", settings.method)
    except ShotcallerError as error:
        raise ShotcallerError(f"selector.method: {error}") from None
    if settings.policy is UserPolicy:
        return UserPolicy(settings, candidates, plugin.code)
    return settings.policy(settings, candidates)


def posterior_of(settings: SelectorSettings, history: History) -> Posterior | None:
    """The beliefs that a verdict shows. A user's policy need not be loaded: it has `paired`'s."""
    kind = Paired if settings.policy is UserPolicy else settings.policy
    return kind(settings, len(history.names)).posterior(history)
