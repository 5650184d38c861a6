"""The tables and plots of an evaluation's report."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from strictserve.cli.labelled.page import BLUE, GREY, ORANGE, Json, Table, confused_table, field_title, percent
from strictserve.features.evaluation.report import sides_of
from strictserve.features.scoring.values import as_text

_MAX_PLOTTED_FIELDS = 30
_MAX_LABEL_CHARACTERS = 30


def tables(report: Json) -> list[Table]:
    all_tables = []
    for side in sides_of(report):
        name, fields = side["results"], side["fields"]
        by_field = [
            [
                field_title(field),
                str(each["labelled"]),
                *(percent(each[rate]) for rate in ("precision", "recall", "f1")),
            ]
            for field, each in fields.items()
        ]
        by_class = [
            [field_title(field), as_text(each["value"]), str(each["labelled"]), percent(each["recall"])]
            for field in fields
            for each in fields[field].get("classes", ())
        ]
        all_tables += [
            Table(f"Fields of {name}", ["Field", "Labels", "Precision", "Recall", "F1"], by_field),
            confused_table(side["confused"], f"Commonest mistakes of {name}"),
            Table(f"Recall of each class in {name}", ["Field", "Class", "Rows", "Recall"], by_class, rows_in_text=10),
        ]
    return all_tables


def plots(report: Json) -> Figure:
    sides = sides_of(report)
    fields = list(dict.fromkeys(field for side in sides for field in side["fields"]))[:_MAX_PLOTTED_FIELDS]
    bars = [len(sides) + len(report["baselines"]), len(fields) * (1 + len(sides)) / 2]
    heights = [1.1 + 0.3 * count for count in bars]
    figure = Figure(figsize=(9, sum(heights)), layout="constrained")
    overall, by_field = figure.subplots(2, 1, height_ratios=heights)

    for place, (side, colour) in enumerate(zip(sides, (BLUE, ORANGE), strict=False)):
        overall.barh(place, side["f1"], color=colour)
        overall.plot(side["f1_interval"], [place, place], "|-", color="black", linewidth=1)
        thickness = 0.8 / len(sides)
        places = np.arange(len(fields)) + (place + 0.5) * thickness - 0.4
        by_field.barh(places, [side["fields"].get(field, {}).get("f1", 0) for field in fields], thickness, color=colour)
    for place, baseline in enumerate(report["baselines"].values(), len(sides)):
        overall.barh(place, baseline["f1"], color=GREY)

    baselines = [name.replace("_", " ") for name in report["baselines"]]
    _finish(overall, "F1, with its 95% interval", [*(side["results"] for side in sides), *baselines])
    _finish(by_field, "F1 of each field", list(map(field_title, fields)))
    return figure


def _finish(axes: Axes, title: str, names: list[str]) -> None:
    # A user's names stay text: Matplotlib would read what stands between two dollar signs as a formula.
    axes.set_yticks(range(len(names)), [name[-_MAX_LABEL_CHARACTERS:] for name in names], parse_math=False)
    axes.set(title=title, xlim=(0, 1))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.invert_yaxis()
