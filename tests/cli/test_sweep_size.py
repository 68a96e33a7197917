"""A sweep that is too large stops before its points are listed."""

import itertools

import pytest

import shotcaller as library

LIMIT = "more than 10,000 points"


@pytest.mark.parametrize(
    "words",
    [
        ["seed=range(10000000000)"],
        ["seed=shuffle(range(10000000000))"],
        ["optim.lr=range(0,1,1e-12)"],
        ["prompt.k=range(100)", "trainer.max_epochs=range(1000)"],
    ],
)
def test_the_command(shotcaller, words):
    done = shotcaller("select", *words)
    assert (done.code, LIMIT in done.err) == (1, True)


@pytest.mark.parametrize(
    "sweep",
    [
        {"seed": range(10**10)},
        {"seed": itertools.count()},
        {"seed": range(400), "prompt.k": range(250)},
    ],
)
def test_the_python_api(project, sweep):
    with pytest.raises(library.ShotcallerError, match=LIMIT):
        library.train({}, sweep)


def test_functions():
    with pytest.raises(library.ShotcallerError, match=LIMIT):
        library.select(dict.fromkeys(map(str, range(100_000)), pytest.fail))
