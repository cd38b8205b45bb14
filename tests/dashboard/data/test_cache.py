"""The cache that the threads of all requests share."""

from kdrift_dashboard.data.cache import BoundedCache


def test_the_cache_drops_what_was_used_longest_ago():
    cache = BoundedCache(5, len)
    for key in ("a", "b", "a"):
        cache.put(key, key * 2)
    cache.get("b")
    cache.put("c", "cc")
    assert [cache.get(key) for key in "abc"] == [None, "bb", "cc"]


def test_a_value_larger_than_the_cache_is_kept_until_the_next_one_comes():
    cache = BoundedCache(5, len)
    cache.put("small", "s")
    cache.put("large", "l" * 9)
    assert [cache.get("small"), cache.get("large")] == [None, "l" * 9]
    cache.put("small", "s")
    assert [cache.get("small"), cache.get("large")] == ["s", None]
