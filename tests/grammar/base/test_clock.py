import gc
from itertools import count

from strictserve_grammar.base import deadline


def test_a_garbage_collection_is_not_counted_as_work(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(deadline, "_collections", deadline._Collections())
        patch.setattr(deadline.time, "thread_time", count().__next__)  # A second passes at each reading.
        gc.collect()
        before = deadline.working_seconds()
        gc.collect()
        assert deadline.working_seconds() - before == 2  # Of the three, one lay inside the collection.
