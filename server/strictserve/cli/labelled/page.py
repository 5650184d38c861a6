"""What the reports of `calibrate` and `evaluate` share: tables, as text and as one HTML page with its plots inside."""

import io
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from jinja2 import Environment
from matplotlib.figure import Figure

from strictserve.features.scoring.values import as_text

Json = dict[str, Any]

BLUE, ORANGE, GREY = "#0b62c4", "#d98c00", "#999999"

_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width"><title>{{ title }}</title>
<style>
body { font: 16px/1.5 system-ui, sans-serif; max-width: 56rem; margin: 2rem auto; padding: 0 1rem }
svg { width: 100%; height: auto } table { border-collapse: collapse }
th, td { text-align: left; padding: .2rem 1.5rem .2rem 0; border-bottom: 1px solid #ddd; overflow-wrap: anywhere }
.warning { border-left: 4px solid #d98c00; padding-left: .7rem }
</style>
<h1>{{ title }}</h1>
{% for line in report.summary %}<p>{{ line }}</p>
{% endfor %}{% for line in report.warnings %}<p class="warning">{{ line }}</p>
{% endfor %}{{ plots | safe }}
{% for table in tables if table.rows %}<h2>{{ table.title }}</h2>
<table><tr>{% for name in table.header %}<th>{{ name }}{% endfor %}
{% for row in table.rows %}<tr>{% for cell in row %}<td>{{ cell }}{% endfor %}
{% endfor %}</table>
{% endfor %}</html>
"""
_MAX_CELL_IN_TEXT = 40


class Table(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    rows_in_text: int = 20


def html_page(title: str, report: Json, tables: Sequence[Table], figure: Figure | None) -> str:
    drawing = io.StringIO()
    if figure:  # Matplotlib escapes the text in it.
        figure.savefig(drawing, format="svg", metadata={"Date": None})
    _, opening, rest = drawing.getvalue().partition("<svg")
    template = Environment(autoescape=True).from_string(_PAGE)
    return template.render(title=title, report=report, tables=tables, plots=opening + rest)


def text_lines(report: Json, tables: Sequence[Table]) -> Iterator[str]:
    yield from report["summary"]
    for table in (table for table in tables if table.rows):
        rows = [[_shortened(cell) for cell in row] for row in (table.header, *table.rows[: table.rows_in_text])]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        yield f"\n{table.title}"
        for row in rows:
            yield "  " + "  ".join(map(str.ljust, row, widths)).rstrip()
        if (more := len(table.rows) - table.rows_in_text) > 0:
            yield f"  The page has {more} more."
    yield ""
    yield from (f"Note: {warning}" for warning in report["warnings"])


def confused_table(confused: Sequence[Json], title: str = "Most often confused") -> Table:
    rows = [
        [field_title(each["field"]), as_text(each["label"]), as_text(each["answer"]), str(each["count"])]
        for each in confused
    ]
    return Table(title, ["Field", "Label", "Answer", "Times"], rows, rows_in_text=5)


def field_title(pointer: str) -> str:
    return pointer or "The answer"


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def _shortened(cell: str) -> str:
    return cell if len(cell) <= _MAX_CELL_IN_TEXT else f"{cell[: _MAX_CELL_IN_TEXT - 3]}..."
