"""The bounded map behind the package's own caches."""

from ferrax._src.base.lru import Lru


def held(cache):
    return "".join(key for key in "abcd" if cache.get(key))


def test_what_has_gone_unused_the_longest_is_forgotten():
    cache = Lru(2)
    assert [cache.setdefault(key, at) for at, key in enumerate("aba", 1)] == [1, 2, 1]
    cache.setdefault("c", 4)
    assert held(cache) == "ac"


def test_bytes_are_bounded_and_the_newest_stays():
    cache = Lru(8, most_bytes=10)
    for key, size, expected in [("a", 4, "a"), ("b", 6, "ab"), ("c", 1, "bc"), ("d", 99, "d")]:
        cache.setdefault(key, True, size)
        assert held(cache) == expected
