import logging

import pytest


@pytest.fixture(scope="module")
def own_logger():
    """The command takes over the package's logger, which other tests read through caplog."""
    logger = logging.getLogger("shotcaller")
    with pytest.MonkeyPatch.context() as patch:
        for name in ("handlers", "propagate", "level"):
            patch.setattr(logger, name, getattr(logger, name))
        yield
