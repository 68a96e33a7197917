"""What a process that runs models on a CPU keeps in memory."""

import os
import subprocess
import sys

import pytest

from shotcaller.learners.neural.onednn import has_onednn

CAPACITIES = ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY")
GROWTH = """
import psutil, torch
from shotcaller.learners.neural.cpu import tune_process
from shotcaller.learners.neural.onednn import attend_by_head

def memory_after(lengths):
    for length in lengths:
        keys = torch.ones(1, 1, length, 16)
        attend_by_head(keys, keys, keys, None, None)
    return psutil.Process().memory_info().rss

tune_process()
before = memory_after(range(400, 360, -1))
print(memory_after(range(360, 0, -1)) - before)
"""


def growth(capacities):
    others = {name: value for name, value in os.environ.items() if name not in CAPACITIES}
    return int(subprocess.check_output([sys.executable, "-c", GROWTH], env=others | capacities))


@pytest.mark.slow
@pytest.mark.skipif(not has_onednn(), reason="needs oneDNN")
def test_memory_does_not_grow_with_the_number_of_shapes():
    with_the_librarys_own = growth(dict.fromkeys(CAPACITIES, "1024"))
    assert growth({}) < with_the_librarys_own / 4
