import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import shotcaller
from shotcaller import fiesta
from shotcaller.report.standings import print_verdict
from shotcaller.report.tables import percent
from shotcaller.report.verdict import describe_verdict
from shotcaller.selection.driver import run_selection
from shotcaller.selection.records import Outcome
from shotcaller.selection.settings import SelectorSettings

# The fiesta package's users seed NumPy's global generator.
# ruff: noqa: NPY002


def test_imports_stay_light():
    program = """
import sys, shotcaller
assert "numpy" not in sys.modules
from shotcaller import fiesta, select
assert shotcaller.__version__ and not {"torch", "mlflow"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize(("fixed_split", "splits"), [(False, range(10)), (True, [0] * 10)])
def test_candidates_get_the_same_draws(fixed_split, splits):
    a, b = [], []
    functions = {"a": lambda draw: a.append(draw) or 1, "b": lambda draw: b.append(draw) or 2}
    assert shotcaller.select(functions, fixed_split=fixed_split).best == "b"
    assert a == b[:5]
    assert b == [shotcaller.Draw(n, n, split) for n, split in enumerate(splits)]


def test_a_function_that_raises_is_retired_with_the_reason(caplog):
    verdict = shotcaller.select({"a": lambda _: 1 / 0, "b": lambda _: np.float32(0.5)})
    assert verdict.best == "b"
    assert "ZeroDivisionError: division by zero" in verdict.candidates[1].retired
    assert "a failed on draw 0" in caplog.text
    assert "nothing was compared" in describe_verdict(verdict, SelectorSettings())
    with pytest.raises(shotcaller.ShotcallerError, match="ZeroDivisionError"):
        shotcaller.select({"a": lambda _: 1 / 0})


def test_an_interrupt_returns_what_can_be_resumed():
    calls = []

    def a(draw):
        calls.append(draw.index)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return 1

    functions = {"a": a, "b": lambda _: 0}
    cut = shotcaller.select(functions)
    assert cut.stop_reason == "interrupted"
    assert shotcaller.select(functions, resume=cut.outcomes).stop_reason == "confident"
    assert calls == [0, 1, 2, *range(2, 10)]


@pytest.mark.parametrize("candidates", [[abs], {"a": 0.5}, {1: abs}])
def test_what_is_no_candidate(candidates):
    with pytest.raises(shotcaller.ShotcallerError, match="function"):
        shotcaller.select(candidates)


def arms(*means):
    models = [lambda train, test, mean=mean: fiesta.util.pull_arm(mean, 0.02) for mean in means]
    return {"data": [1, 2], "model_functions": models, "split_function": tuple}


@pytest.mark.parametrize("method", [fiesta.TTTS, fiesta.non_adaptive_fc])
def test_fiesta_at_a_fixed_confidence(method):
    splits = []
    arguments = arms(0.5, 0.56, 0.3) | {"split_function": lambda data: splits.append(1) or data}
    np.random.seed(0)
    beliefs, shares, total, scores = result = method(**arguments, p_value=0.05, samples=10)
    assert beliefs[1] >= 0.95
    assert total == len(splits) == sum(map(len, scores))
    assert shares == [len(own) / total for own in scores]
    moments = ([moment(own) for own in scores] for moment in (np.mean, np.var, len))
    assert beliefs == pytest.approx(fiesta.util.belief_calc(*moments))
    np.random.seed(0)
    assert method(**arguments, p_value=0.05) == result


def test_fiesta_at_a_fixed_budget():
    np.random.seed(0)
    best, shares, scores = fiesta.sequential_halving(**arms(0.1, 0.7, 0.5, 0.3), budget=16)
    assert (best, shares) == (1, [2 / 16, 6 / 16, 6 / 16, 2 / 16])
    best, scores = fiesta.non_adaptive_fb([0, 0], [lambda *_: 0.2, lambda *_: 0.8], tuple, 5, True)
    assert best == 1
    assert np.array(scores) == pytest.approx(np.log([[1 / 4, 1 / 4], [4, 4]]))


def test_fiesta_statistics():
    np.random.seed(0)
    arguments = arms(0.1, 90)
    assert fiesta.util.fc_func_stats(2, 1, "TTTS", p_value=0.1, **arguments) == (6, 6, 6, 100)
    assert fiesta.util.fb_func_stats(2, 0, "non_adaptive_fb", budget=4, **arguments) == 0
    assert fiesta.util.fb_func_stats(2, 1, "sequential_halving", budget=4, **arguments) == 1


def test_fiesta_never_picks_a_nan():
    np.random.seed(0)
    beliefs, _, _, scores = fiesta.TTTS(**arms(np.nan, 0.2, 0.8), p_value=0.05)
    assert (np.argmax(beliefs), beliefs[0], scores[0]) == (2, 0, [])


@pytest.mark.parametrize(
    "call",
    [
        lambda: fiesta.TTTS(**arms(0, 1), p_value=1.5),
        lambda: fiesta.TTTS(**arms(), p_value=0.1),
        lambda: fiesta.non_adaptive_fb(**arms(0, 1), budget=1),
        lambda: fiesta.util.belief_calc([0, 1], [1, 1], [3, 2]),
        lambda: fiesta.util.belief_calc([0, np.nan], [1, 1], [3, 3]),
        lambda: fiesta.util.lists_same_size([1], [1, 2]),
        lambda: fiesta.util.fc_func_stats(1, 0, "sequential_halving"),
    ],
)
def test_fiesta_raises_value_errors(call):
    with pytest.raises(ValueError, match=r"must|needs|no candidates"):
        call()


def test_long_names_are_shown_by_what_tells_them_apart(capsys):
    shared = "model=pythia-14m train_data=unpredictable prompt.method=channel note=[bold]"
    names = [f"{shared} optim.lr={lr}" for lr in ("1e-4", "2e-5")]
    scores = {names[0]: [0.5, 0.6, 0.4], names[1]: [0.6, 0.5, 0.5]}
    logged = [Outcome(name, n, score) for name in names for n, score in enumerate(scores[name])]
    paired = SelectorSettings("paired")
    print_verdict(run_selection(names, paired, logged), paired)
    text = " ".join(capsys.readouterr().out.split())
    assert "1 optim.lr=2e-5 3 0.5333" in text
    assert "The logged runs ran out after 6 runs. optim.lr=2e-5 leads" in text
    assert text.count(shared) == 1
    assert "short of the 95% asked for" in text
    assert "Not ruled out: #1, #2" in text


def test_a_bound_beyond_the_whole_scale_is_not_called_a_guarantee():
    logged = [Outcome(name, n, 0.1 * (n + len(name))) for name in ("a", "bb") for n in range(3)]
    verdict = run_selection(["a", "bb"], SelectorSettings("paired"), logged)
    for bound, said in (0.3, "more than 30 points"), (3.0, "do not suffice"):
        bounded = replace(verdict, gap_bound=bound, guaranteed=False)
        assert said in describe_verdict(bounded, SelectorSettings(), in_points=True)


def test_a_percentage_never_overstates():
    assert [percent(p) for p in (0.94999, 0.95, 1.0)] == ["94.9%", "95.0%", "99.9%"]
