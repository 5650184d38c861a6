import gc
from itertools import count

from strictserve_grammar.base import clock


def test_a_garbage_collection_is_not_counted_as_work(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(clock, "_collections", clock._Collections())
        patch.setattr(clock.time, "thread_time", count().__next__)  # A second passes at each reading.
        gc.collect()
        before = clock.working_seconds()
        gc.collect()
        assert clock.working_seconds() - before == 2  # Of the three, one lay inside the collection.
