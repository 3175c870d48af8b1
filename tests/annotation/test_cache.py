from maskcount.annotation.cache import LruCache


def test_least_recently_used_values_are_evicted_by_size():
    cache = LruCache(5, len)
    cache["a"], cache["b"] = "11", "22"
    assert cache.get_or_compute("a", lambda: "unused") == "11"
    assert cache.get_or_compute("c", lambda: "333") == "333"
    assert (list(map(cache.get, "abc")), cache.size) == (["11", None, "333"], 5)


def test_value_larger_than_the_cache_is_not_stored_and_leaves_no_stale_value():
    cache = LruCache(5, len)
    cache["a"], cache["b"] = "11", "22"
    cache["a"] = "666666"
    assert (cache.get("a"), cache.get("b")) == (None, "22")
