"""A calibration's report as text, and as one HTML page with its plots inside."""

import io
from collections.abc import Iterator
from typing import Any

from jinja2 import Environment
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from strictserve.features.scoring.values import as_text

Json = dict[str, Any]

_COLOURS = {"before": "#999999", "after": "#0b62c4"}
_CONFUSED_IN_TEXT = 5
_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width"><title>Calibration</title>
<style>
body { font: 16px/1.5 system-ui, sans-serif; max-width: 56rem; margin: 2rem auto; padding: 0 1rem }
svg { width: 100%; height: auto } table { border-collapse: collapse }
th, td { text-align: left; padding: .2rem 1.5rem .2rem 0; border-bottom: 1px solid #ddd; overflow-wrap: anywhere }
.warning { border-left: 4px solid #d98c00; padding-left: .7rem }
</style>
<h1>Calibration for {{ model }}</h1>
{% for line in report.summary %}<p>{{ line }}</p>
{% endfor %}{% for line in report.warnings %}<p class="warning">{{ line }}</p>
{% endfor %}{{ plots | safe }}
<h2>Fields</h2>
<table><tr><th>Field<th>Fit{% if report.labelled %}<th>Right before<th>Right after{% endif %}
{% for name, field in report.fields.items() %}<tr><td>{{ name or "The answer" }}<td>{{ field.method }}
{%- for share in field.get("accuracy", {}).values() %}<td>{{ "%.1f%%" % (100 * share) }}{% endfor %}
{% endfor %}</table>
{% if report.confused %}<h2>Most often confused</h2>
<table><tr><th>Field<th>Label<th>Answer<th>Times
{% for each in report.confused %}<tr><td>{{ each.field }}<td>{{ as_text(each.label) }}<td>{{ as_text(each.answer) }}
<td>{{ each["count"] }}
{% endfor %}</table>{% endif %}
</html>
"""


def text_lines(report: Json) -> Iterator[str]:
    yield from report["summary"]
    if confused := report.get("confused"):
        yield "Most often confused:"
        for each in confused[:_CONFUSED_IN_TEXT]:
            yield f"  {each['count']:3}  {each['field']} {as_text(each['label'])} taken for {as_text(each['answer'])}"
    yield from (f"Note: {warning}" for warning in report["warnings"])


def html_page(report: Json, model: str) -> str:
    plots = _plots(report) if report["labelled"] else ""  # They hold no text of the user's.
    template = Environment(autoescape=True).from_string(_PAGE)
    return template.render(report=report, model=model, plots=plots, as_text=as_text)


def _plots(report: Json) -> str:
    figure = Figure(figsize=(9, 4.2), layout="constrained")
    reliability, precision = figure.subplots(1, 2)
    reliability.plot([0, 1], [0, 1], ":", color="black", linewidth=1, label="ideal")
    for stage, colour in _COLOURS.items():
        bins, curve = report["reliability"][stage], report["precision_curve"][stage]
        points = [each["confidence"] for each in bins], [each["accuracy"] for each in bins]
        total = sum(each["count"] for each in bins)
        reliability.plot(*points, color=colour, linewidth=1, label=stage)
        reliability.scatter(*points, [8 + 400 * each["count"] / total for each in bins], color=colour)
        shares = [each["accepted_share"] for each in curve]
        precision.plot(shares, [each["precision"] for each in curve], color=colour, label=stage)
    if review := report.get("review"):
        precision.axhline(review["precision"], linestyle=":", color="black", linewidth=1, label="asked")
        if review["threshold"] is not None:
            chosen = review["accepted_share"], review["accepted_precision"]
            precision.plot(*chosen, "o", color=_COLOURS["after"], label="threshold")
    reliability.set(title="Reliability (a larger dot is more values)", xlabel="Confidence", ylabel="Values right")
    precision.set(title="Precision, from the surest rows down", xlabel="Rows accepted", ylabel="Accepted rows right")
    for axes in (reliability, precision):
        axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.legend()
    drawing = io.StringIO()
    figure.savefig(drawing, format="svg", metadata={"Date": None})
    return "<svg" + drawing.getvalue().partition("<svg")[2]
