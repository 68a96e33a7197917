import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The folder of real tasks, tables and reference values."""
    folder = os.environ.get("SHOTCALLER_TEST_DATA")
    if not folder:
        pytest.skip("needs the real data: set SHOTCALLER_TEST_DATA to its folder")
    return Path(folder).resolve()
