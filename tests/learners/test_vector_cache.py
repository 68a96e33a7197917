"""Each text is embedded once."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from shotcaller.errors import ShotcallerError
from shotcaller.learners.vector_cache import cached_vectors

MANY = [f"private text {number}" for number in range(3000)]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SHOTCALLER_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def vectors(texts):
    return np.array([[len(text), hash(text) % 9973] for text in texts])


def computed(key, texts):
    """The texts that had to be computed, having checked the result."""
    asked = []
    result = cached_vectors(key, texts, lambda part: asked.extend(part) or vectors(part))
    np.testing.assert_array_equal(result, vectors(texts))
    return sorted(asked)


def test_only_distinct_new_texts_are_computed():
    assert computed("one", ["b", "", "b", "\ud800"]) == ["", "b", "\ud800"]
    assert computed("one", ["\ud801", "b", "\ud800"]) == ["\ud801"]
    assert computed("two", ["b"]) == ["b"]
    assert len(cached_vectors("one", ["b"], pytest.fail)) == 1
    assert len(cached_vectors("one", [], pytest.fail)) == 0


def test_an_interrupted_call_keeps_its_work_and_no_text(cache):
    done = []

    def compute(part):
        if done:
            raise KeyboardInterrupt
        done.extend(part)
        return vectors(part)

    with pytest.raises(KeyboardInterrupt):
        cached_vectors("key", MANY, compute)
    assert computed("key", MANY) == sorted(set(MANY) - set(done))
    assert not any(b"private" in path.read_bytes() for path in cache.rglob("*.*"))


def test_callers_at_the_same_time_all_get_their_vectors():
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(computed, ["key"] * 3, [MANY, MANY[::-1], MANY[500:]]))
    assert computed("key", MANY) == []


def test_a_damaged_file_is_computed_again(cache):
    computed("key", ["a"])
    (path,) = cache.rglob("*.safetensors")
    path.write_bytes(path.read_bytes()[:-3])
    assert (computed("key", ["a"]), computed("key", ["a"])) == (["a"], [])


def test_a_cache_that_cannot_be_written_is_explained(cache):
    cache.touch()
    with pytest.raises(ShotcallerError, match="SHOTCALLER_CACHE"):
        computed("key", ["a"])
