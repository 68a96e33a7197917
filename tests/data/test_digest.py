import os
import subprocess
import sys

from hypothesis import given
from hypothesis import strategies as st

from shotcaller.data.records import Example, rows_digest
from shotcaller.hashing import digest, seeded_order, seeded_rng


def test_another_process_draws_the_same():
    code = (
        "from shotcaller.hashing import *;"
        "print(seeded_rng(0, 'a').integers(10**9), *seeded_order(set('abcdef'), 0, 'x'))"
    )
    env = {**os.environ, "PYTHONHASHSEED": "7"}
    printed = subprocess.check_output([sys.executable, "-c", code], env=env, text=True)
    here = [str(seeded_rng(0, "a").integers(10**9)), *seeded_order("abcdef", 0, "x")]
    assert printed.split() == here


def test_each_seed_and_name_has_its_own_stream():
    keys = [(0,), (1,), (-1,), (0, "ab"), (0, "a", "b"), (1, "ab"), (0, 1), (0, "1")]
    assert len({seeded_rng(*key).integers(10**12) for key in keys}) == len(keys)


@given(st.lists(st.text("ab:é"), unique=True), st.lists(st.text("ab:é")), st.integers())
def test_more_names_leave_the_order_of_the_rest_alone(names, more, seed):
    larger = seeded_order({*names, *more}, seed, "x")
    assert [name for name in larger if name in names] == seeded_order(names, seed, "x")


def test_a_digest_sees_every_field_and_boundary():
    rows = [
        Example("ab", "c"),
        Example("a", "bc"),
        Example("ab ", "c"),
        Example("ab", "c", ("c",)),
        Example("ab", "c", (), ("c",)),
    ]
    assert len({rows_digest([row]) for row in rows}) == len(rows)
    assert digest({"a": 1, "b": 2}) == digest({"b": 2, "a": 1})
