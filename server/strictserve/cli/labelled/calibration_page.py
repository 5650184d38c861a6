"""The tables and plots of a calibration's report."""

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from strictserve.cli.labelled.page import BLUE, GREY, Json, Table, confused_table, field_title, percent
from strictserve.features.scoring.values import as_text

_COLOURS = {"before": GREY, "after": BLUE}


def tables(report: Json) -> list[Table]:
    fields = report["fields"]
    if not report["labelled"]:
        return [Table("Fields", ["Field", "Fit"], [[field_title(name), fields[name]["method"]] for name in fields])]
    by_field, by_class = [], []
    for name, field in fields.items():
        shares = [*(field.get("accuracy", {}).get(stage) for stage in _COLOURS), field.get("baseline")]
        by_field.append([field_title(name), field["method"], *map(percent, shares)])
        by_class += [
            [field_title(name), as_text(each["value"]), str(each["labelled"]), *map(percent, each["recall"].values())]
            for each in field.get("classes", ())
        ]
    return [
        Table("Fields", ["Field", "Fit", "Right before", "Right after", "The commonest label"], by_field),
        Table("Recall of each class", ["Field", "Class", "Rows", "Before", "After"], by_class),
        confused_table(report["confused"]),
    ]


def plots(report: Json) -> Figure | None:
    if not report["labelled"]:
        return None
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
    return figure
