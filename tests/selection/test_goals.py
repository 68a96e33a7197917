"""A tolerance or a p that any choice would meet."""

import pytest

import shotcaller
from shotcaller import ShotcallerError
from shotcaller.selection.settings import SelectorSettings


def functions(scale):
    return {"a": lambda draw: scale * (0.7 + draw.seed % 3 / 100), "b": lambda draw: scale * 0.5}


@pytest.mark.parametrize("method", ["race", "paired", "kn"])
def test_a_tolerance_in_points_needs_scores_in_points(method):
    with pytest.raises(ShotcallerError, match=r"tolerance must be below 1 .* not 5") as caught:
        shotcaller.select(functions(1), method=method, tolerance=5)
    assert 0 < len(caught.value.outcomes) <= 20
    assert shotcaller.select(functions(100), method=method, tolerance=5).best == "a"


def test_where_the_scale_is_known_nothing_runs():
    with pytest.raises(ShotcallerError, match="tolerance must be below 1"):
        shotcaller.select_on_rows({"a": pytest.fail, "b": pytest.fail}, 10, tolerance=1)
    stored = SelectorSettings(tolerance=5)
    with pytest.raises(ShotcallerError, match="tolerance must be below 1"):
        stored.on_own_scores()


def test_a_confidence_is_no_p_value():
    with pytest.raises(ShotcallerError, match=r"p_value must be .* below 0\.5"):
        shotcaller.select({"a": pytest.fail, "b": pytest.fail}, p_value=0.95)
