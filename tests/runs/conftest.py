from tests.released.conftest import expected  # noqa: F401 (a tiny model, its tasks and old store)
