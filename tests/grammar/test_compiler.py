import pickle
import subprocess
import sys
import threading
from concurrent.futures import Future, ThreadPoolExecutor

import pytest

from strictserve_grammar import Compiler, ConstraintError
from strictserve_grammar.cache import GrammarCache
from tests.grammar.support import MODEL, accepts, default_compiler, record, small_vocabulary

A, B = {"type": "integer"}, {"type": "string"}


def test_compiling_imports_nothing_heavy():
    program = f"""
import sys
sys.path[:] = {sys.path!r}
from strictserve_grammar import Compiler
compiler = Compiler.from_pretrained({MODEL!r})
compiler.json_schema({{}}).matcher().mask()
fixed = compiler.json_schema({record(a={"type": "boolean"})!r})
assert fixed.dump() and fixed.opening and fixed.tightest_opening and fixed.min_tokens
print(sorted({{"torch", "transformers", "xgrammar"}} & set(sys.modules)))
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "[]\n"


def test_the_cache_tells_key_order_and_openness_apart():
    compiler = default_compiler()
    grammar = compiler.json_schema(record(a=A, b=B))
    assert compiler.json_schema(record(a=A, b=B)) is grammar
    assert compiler.json_schema(record(a=A, b=B), open_objects=True) is not grammar
    assert accepts(compiler.json_schema(record(b=B, a=A) | {"required": ["a", "b"]}), {"b": "", "a": 1})
    assert not accepts(grammar, {"b": "", "a": 1})


def test_the_cache_is_bounded_in_bytes():
    vocabulary = small_vocabulary()
    compiler = Compiler(vocabulary, cache_bytes=int(2.5 * default_compiler().json_schema(record(a=A)).size))
    first, _, third = (compiler.json_schema(record(**{name: A})) for name in "abc")
    assert compiler.json_schema(record(c=A)) is third
    assert compiler.json_schema(record(a=A)) is not first
    uncached = Compiler(vocabulary, cache_bytes=0)
    assert uncached.json_schema(A) is not uncached.json_schema(A)


@pytest.mark.parametrize("fails", [False, True])
def test_threads_that_ask_together_build_once(fails, monkeypatch):
    cache, asking, builds = GrammarCache(0), threading.Semaphore(0), []
    grammar = default_compiler().json_schema(A)

    def watched_future():
        asking.release()
        return Future()

    def build():
        builds.append(all(asking.acquire(timeout=30) for _ in range(4)))
        if fails:
            raise ConstraintError("no")
        return grammar

    monkeypatch.setattr("strictserve_grammar.cache.Future", watched_future)
    with ThreadPoolExecutor(4) as pool:
        results = [pool.submit(cache.get, b"same", build) for _ in range(4)]
    assert builds == [True]
    assert all(isinstance(r.exception(), ConstraintError) if fails else r.result() is grammar for r in results)
    assert cache.get(b"same", lambda: grammar) is grammar


@pytest.mark.parametrize(
    "leaf", [{"type": "boolean"}, {"type": ["boolean", "string"], "pattern": "^a", "maxLength": 3}]
)
def test_another_compiler_loads_a_dump(leaf):
    vocabulary = small_vocabulary()
    data = Compiler(vocabulary).json_schema(record(a=leaf)).dump()
    other = Compiler(pickle.loads(pickle.dumps(vocabulary)))
    grammar = other.load(data)
    assert other.load(data) is grammar
    assert accepts(grammar, {"a": True}, other) and not accepts(grammar, {"a": "b"}, other)


def test_an_error_survives_pickling():
    with pytest.raises(ConstraintError) as caught:
        default_compiler().json_schema({"properties": {"a/b": {"type": "text"}}})
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.pointer, error.keyword, str(error)) == ("/properties/a~1b/type", "type", str(caught.value))
