"""What a candidate is called."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from shotcaller.hashing import digest
from shotcaller.learners.base import Learner
from shotcaller.redaction import HIDDEN
from shotcaller.roles import CANDIDATE_ROLES, WORDING_SETTINGS, Role, role_of, with_role
from shotcaller.runs.settings import RunSettings
from shotcaller.spelling import leaves, spell, spelled

_DEFAULTS = leaves(RunSettings().config())
_LONGEST_VALUE = 40
_LONGEST_WORDING = 72


def candidate_name(
    settings: RunSettings, learner: Learner, trained: bool, was_trained: bool
) -> str:
    """What the learner calls itself, and whatever else is not a default."""
    if settings.candidate:
        return settings.candidate
    data, values = settings.train_data, leaves(settings.config())
    has_path = data.path and data.path != settings.suite.root
    source = f"{data.name}:{data.path.name}" if data.path and has_path else data.name
    words, changed = learner.naming(source if trained else None, was_trained)
    if settings.model.revision:
        changed["model.revision"] = settings.model.revision
    if trained:
        sources = with_role(values, Role.TRAINING_DATA)
        changed |= {key: value for key, value in sources.items() if value != _DEFAULTS.get(key)}
    shown = leaves(settings.public_config())
    for key, value in values.items():
        if key in changed and key not in ("train_data.name", "train_data.path") and value != HIDDEN:
            part = changed[key] if shown[key] == value else shown[key]
            text = (_short_wording if key in WORDING_SETTINGS else _short_value)(part)
            words.append(f"{key.removeprefix('train_data.')}={text}")
    return " ".join(words)


def disambiguate_names(points: Sequence[tuple[str, Sequence[str], str]]) -> list[str]:
    """Takes each point's name, swept overrides and recipe. Namesakes gain what tells them apart."""
    namesakes: dict[str, dict[str, list[str]]] = defaultdict(dict)
    for name, swept, recipe in points:
        namesakes[name].setdefault(recipe, [text for text in swept if _names_a_candidate(text)])
    names = []
    for name, _, recipe in points:
        rivals = namesakes[name]
        telling = [text for text in rivals[recipe] if not all(text in r for r in rivals.values())]
        names.append(" ".join([name, *telling]))
    # What tells two apart may be a secret, such as the login that decides a source's rows.
    recipes = Counter(name for name, _ in {*zip(names, (p[2] for p in points), strict=True)})
    return [
        name if recipes[name] == 1 else f"{name} recipe={recipe[:6]}"
        for name, (_, _, recipe) in zip(names, points, strict=True)
    ]


def _names_a_candidate(override: str) -> bool:
    """A key without a role is a config group of the user's own."""
    return role_of(override.partition("=")[0].lstrip("+")) in (*CANDIDATE_ROLES, None)


def _short_value(value: object) -> str:
    text = spell(value)
    if len(text) <= _LONGEST_VALUE:
        return text
    return f"{text[: _LONGEST_VALUE // 2]}..{digest(text)[:6]}"


def _short_wording(wording: object) -> str:
    """Rival wordings often begin alike, so a long one keeps both of its ends."""
    text, kept = spelled(wording), _LONGEST_WORDING // 3
    if len(text) <= _LONGEST_WORDING:
        return text
    return f"{text[:kept]}..{digest(text)[:6]}..{text[-kept:]}"
