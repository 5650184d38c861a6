import gc
import tracemalloc

import numpy as np

from strictserve_grammar.base import caches
from strictserve_grammar.base.caches import MIB, byte_cache
from strictserve_grammar.ir.scalars import derivatives, terms


def test_the_bound_is_on_bytes_and_not_on_entries():
    zeros = byte_cache(MIB)(lambda key, size: [(key, np.zeros(size, np.uint8))])
    for key in range(100):
        zeros(key, 10)
    assert zeros.cache_info().currsize == 100
    for key in range(100):
        assert zeros(key, MIB // 4) is zeros(key, MIB // 4)
    assert zeros.cache_info().currsize <= 4


def test_caches_keyed_by_terms_do_not_keep_more_than_their_bytes_alive(monkeypatch):
    monkeypatch.setattr(caches, "MAX_SHARED_BYTES", MIB)
    tracemalloc.start()
    try:
        for number in range(40):  # Few entries, but 16 MB of text.
            derivatives.moves(terms.words([f"{number} {letter * 100_000}" for letter in "ab"]))
        gc.collect()
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept < 2 * MIB
