import numpy as np

from strictserve_grammar.base.caches import MIB, byte_cache


def test_the_bound_is_on_bytes_and_not_on_entries():
    zeros = byte_cache(MIB)(lambda key, size: [(key, np.zeros(size, np.uint8))])
    for key in range(100):
        zeros(key, 10)
    assert zeros.cache_info().currsize == 100
    for key in range(100):
        assert zeros(key, MIB // 4) is zeros(key, MIB // 4)
    assert zeros.cache_info().currsize <= 4
