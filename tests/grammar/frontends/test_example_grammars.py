"""Random walks through the example grammars, read by Python and run in SQLite."""

import ast
import json
import re
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from strictserve.validation import AnswerValidator
from tests.grammar.support import accepts_text, default_compiler, random_document

EXAMPLES = Path(__file__).parents[3] / "examples" / "grammars"
READS = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION}


def walks(source, count, budget):
    grammar = default_compiler().cfg(source)
    texts = [random_document(grammar, seed, budget).decode() for seed in range(count)]
    assert [text for text in texts if AnswerValidator()(json.dumps(source), text, "grammar")] == []
    return texts


def test_arithmetic_is_read_by_python():
    texts = walks((EXAMPLES / "arithmetic.gbnf").read_text(), 60, 30)
    used = {type(node).__name__ for text in texts for node in ast.walk(ast.parse(text, mode="eval"))}
    assert used == {"Expression", "BinOp", "UnaryOp", "Constant", "Add", "Sub", "Mult", "Div", "USub"}


def test_sql_runs_in_a_database_that_permits_only_reads():
    source = (EXAMPLES / "sql.lark").read_text()
    queries = walks(source, 60, 150)
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript("".join(re.findall("CREATE TABLE .*", source)))
        database.executescript(
            "INSERT INTO customers VALUES (1, 'A', 'B', 3); INSERT INTO orders VALUES (1, 1, 'c', 2);"
        )
        database.set_authorizer(lambda action, *_: sqlite3.SQLITE_OK if action in READS else sqlite3.SQLITE_DENY)
        assert sum(len(database.execute(query).fetchall()) for query in queries) > 0
        with pytest.raises(sqlite3.DatabaseError, match="not authorized"):
            database.execute("DELETE FROM orders")
    assert all(any(word in query for query in queries) for word in ("JOIN", "WHERE", "GROUP BY", "ORDER BY", "LIMIT"))

    grammar = default_compiler().cfg(source)
    assert accepts_text(grammar, b"SELECT city, COUNT(*) FROM customers WHERE age <= 30 GROUP BY city LIMIT 3;")
    assert not accepts_text(grammar, b"SELECT * FROM orders; DROP TABLE orders;")
