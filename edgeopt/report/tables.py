"""The tables that the terminal and the page share, as rows of text under a row of headings."""

from __future__ import annotations

from collections.abc import Sequence

from edgeopt.report import words
from edgeopt.report.document import Json
from edgeopt.report.words import DEVICES, LINKS, NOTHING, amount, number, size

Table = list[list[str]]

LAYERS_KEY = "Peak and Cache are in bytes, ms is predicted for USB 3, and ? is uncertain."

_EMPTY: tuple[object, ...] = (None, [], {}, "")
_HEADINGS = LINKS | {
    "latency_ms": "Predicted milliseconds, before and after",
    "parameters": "Weights, before and after",
    "drop": "Points lost",
    "gain": "Share of the time saved",
}
_FIT = {"yes": "fits", "no": "does not fit", "borderline": "borderline"}
_MEANS = {"precision": "Precision", "recall": "Recall", "specificity": "Specificity", "f1": "F1"}
_PER_CLASS_OF_MASKS = {"f1": "Dice", "iou": "IoU", "area_error": "Area error"}


def before_and_after(report: Json, links: Sequence[str] = tuple(LINKS)) -> Table:
    sides = report["before"], report["after"]
    before, after = (_placement(side) | _speed(side, links) for side in sides)
    before["File size"], after["File size"] = size(report["source"]["bytes"]), _file_size(report)
    is_imagined = words.is_imagined(report["after"])
    if is_imagined:
        after["File size"] += ", still in float"
    if report["form"] == "architecture":
        del after["File size"]
    rows = [[label, before.get(label, NOTHING), value] for label, value in after.items()]
    heading = "After, once quantized" if is_imagined else "After"
    return [["", "Before", heading], *rows, *_accuracy_rows(report["accuracy"])]


def as_it_stands(analysis: Json) -> Table:
    cost, memory = analysis["cost"], analysis["memory"]
    figures = _placement(analysis)
    if memory and analysis["mapped_ops"]:
        figures["Cached"] = size(memory["on_chip_bytes"])
        figures["Streamed on every run"] = size(memory["streamed_bytes"])
        if not analysis["compiled"]:
            figures["Cache capacity"] = words.capacity(memory["capacity_bytes"])
    figures |= _speed(analysis, tuple(LINKS))
    if not analysis["compiled"]:
        figures["Parameters"] = amount(cost["parameters"])
        figures["Multiply-adds"] = amount(cost["multiply_adds"])
        figures["Peak activations"] = size(cost["peak_activation_bytes"])
    figures["File size"] = size(analysis["source"]["bytes"])
    return [["", ""], *([label, value] for label, value in figures.items() if value != NOTHING)]


def layers(prediction: Json) -> Table:
    timed = "usb3" in prediction["latency_ms"]
    head = ["#", "Layer", "Op", "On", "Params", "MACs", "Peak"]
    head += ["Cache"] * bool(prediction["memory"]) + ["ms"] * timed
    rows = [head]
    for op in prediction["ops"]:
        row = [str(op["index"]), op["layer"], op["op"], op["placement"] + "?" * (not op["certain"])]
        row += [amount(op["parameters"]), amount(op["multiply_adds"])]
        row.append(amount(op["peak_activation_bytes"]))
        if prediction["memory"]:
            row.append("stream" if op["cached"] is False else amount(op["on_chip_bytes"]))
        rows.append([*row, number(op["latency_ms"]["usb3"], 3)] if timed else row)
    return rows


def scores(columns: dict[str, Json]) -> Table:
    """Overall figures, a column for each model."""
    first = next(iter(columns.values()))
    metric = words.capitalized(first["metric"])
    labels = {"accuracy": "Pixel accuracy" if first["task"] == "masks" else "Accuracy"}
    labels |= {key: f"Mean {key.replace('f1', 'F1')}" for key in _MEANS} | {"iou": "Mean IoU"}
    labels |= {"mcc": "MCC", "mean_absolute_error": "Mean absolute error"}
    if first["metric"] == "mean foreground Dice":
        del labels["f1"]  # the same figure
    cells = {metric: [words.with_interval(c["score"], c["interval"]) for c in columns.values()]}
    for key, label in labels.items():
        digits = 2 if key not in ("mcc", "mean_absolute_error") else 4
        cells.setdefault(label, [number(column[key], digits) for column in columns.values()])
    cells["Worst class"] = [column["worst_class"] or NOTHING for column in columns.values()]
    rows = [[label, *row] for label, row in cells.items() if set(row) != {NOTHING}]
    return [["", *columns], *rows]


def classes(after: Json, before: Json | None = None) -> Table:
    """The last column, given the original's scores, is the change in the telling figure."""
    is_masks = after["task"] == "masks"
    columns = _PER_CLASS_OF_MASKS | {"recall": "Recall"} if is_masks else _MEANS
    telling = telling_figure(after)
    rows = [["Class", "Pixels" if is_masks else "Samples", *columns.values()]]
    for each in after["classes"]:
        rows.append([each["name"], f"{each['support']:,}", *(number(each[k]) for k in columns)])
    if before:
        rows[0].append(f"{columns[telling]} before")
        for row, each in zip(rows[1:], before["classes"]):
            row.append(number(each[telling]))
    return rows


def telling_figure(scored: Json) -> str:
    return "recall" if scored["task"] == "classes" else "f1"


def outputs(accuracy: Json) -> Table:
    rows = [
        [
            each["name"],
            number(each["snr_db"]),
            number(each["floor_db"]),
            _significant(each["max_error"]),
        ]
        for each in accuracy["outputs"]
    ]
    return [["Output", "SNR, dB", "Floor, dB", "Largest error"], *rows]


def ports(report: Json) -> Table:
    rows = [["", "Name", "Type", "Shape", "Scale", "Zero point"]]
    for side in ("input", "output"):
        for port in report[f"{side}s"]:
            steps = [_significant(port["scale"], 8), number(port["zero_point"], 0)]
            shape = "x".join(map(str, port["shape"]))
            rows.append([side.capitalize(), port["name"], port["dtype"], shape, *steps])
    return rows


def predicted_and_actual(compilation: Json) -> list[Table]:
    """A table for each compiled model. Segments have no prediction of their own."""
    actual, predicted = compilation["actual"]["models"], compilation["predicted"]
    tables: list[Table] = []
    for index, real in enumerate(actual):
        guess = predicted[index] if len(predicted) == len(actual) else {}
        rows = [[guess.get("model", f"Segment {index}"), "Predicted", "Compiler"]]
        for key, label in (("tpu_ops", "Ops on the TPU"), ("cpu_ops", "Ops on the CPU")):
            rows.append([label, number(guess.get(key), 0), str(real[key])])
        for key, label in (("on_chip_bytes", "Cached"), ("streamed_bytes", "Streamed")):
            rows.append([label, size(guess.get(key)), size(real[key])])
        tables.append(rows)
    return tables


def of_records(records: Sequence[Json]) -> Table:
    """Any list of like entries, a row each, without the columns that are empty."""
    keys = [key for key in records[0] if any(record[key] not in _EMPTY for record in records)]
    return [[*map(_heading, keys)], *([_cell(record[key]) for key in keys] for record in records)]


def of_record(title: str, record: Json) -> dict[str, Table]:
    """By title: its plain fields, and each list of entries in it. Notes are shown elsewhere."""
    tables = {title: [["", ""]]}
    for key, value in record.items():
        if key == "notes" or value in _EMPTY:
            continue
        if isinstance(value, dict):
            tables |= of_record(f"{title}: {_heading(key).lower()}", value)
        elif isinstance(value, list) and isinstance(value[0], dict):
            tables[f"{title}: {_heading(key).lower()}"] = of_records(value)
        else:
            tables[title].append([_heading(key), _cell(value)])
    return {title: table for title, table in tables.items() if table[1:]}


def _heading(key: str) -> str:
    return _HEADINGS.get(key) or words.capitalized(key.replace("_", " "))


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, dict):
        return ", ".join(f"{key}={_cell(item)}" for key, item in value.items())
    if isinstance(value, list):
        return words.some([_cell(item) for item in value], 6)
    return _significant(value, 4) if isinstance(value, float | None) else str(value)


def _placement(prediction: Json) -> dict[str, str]:
    device, memory = DEVICES[prediction["target"]], prediction["memory"]
    mapped, total = prediction["mapped_ops"], len(prediction["ops"])
    if device == "CPU":
        return {"Ops": str(total)}
    if prediction["compiled"]:
        return {"Subgraphs on the TPU": str(mapped), "Ops on the CPU": str(total - mapped)}
    count = "none: file refused" if prediction["rejected"] else f"{mapped} of {total}"
    doubt = ", may not compile" if prediction["may_fail"] else ""
    figures = {f"Ops on the {device}": count + doubt}
    if memory:
        # With ops on the CPU, that the others fit would mislead.
        is_partial = not prediction["maps"] and memory["fit"] == "yes"
        verdict = " for those" if is_partial else f", {_FIT[memory['fit']]}"
        figures["Cache needed"] = size(memory["needed_bytes"]) + verdict if mapped else NOTHING
    return figures


def _speed(prediction: Json, links: Sequence[str]) -> dict[str, str]:
    figures = {}
    basis = {"lower bound": "Predicted floor", "measured": "Measured latency"}
    for link, latency in prediction["latency_ms"].items():
        if link in links:
            label = basis.get(prediction["latency_basis"], "Predicted latency")
            figures[f"{label}, {LINKS[link]}"] = words.latency(latency)
    if prediction["max_fps"]:
        figures["Predicted ceiling"] = f"{prediction['max_fps']:,.0f} frames/s"
    return figures


def _file_size(report: Json) -> str:
    packed = f" ({size(report['gzip_bytes'])} gzipped)" if report["gzip_bytes"] else ""
    return size(report["tflite_bytes"]) + packed


def _accuracy_rows(accuracy: Json | None) -> Table:
    if not accuracy:
        return []
    rows, pair = [], (accuracy["original"], accuracy["candidate"])
    if all(each and each["score"] is not None for each in pair):
        cells = (words.with_interval(each["score"], each["interval"]) for each in pair)
        rows.append([words.capitalized(accuracy["metric"]), *cells])
    elif accuracy["agreement"] is not None:
        rows.append(["Agreement with the original", NOTHING, f"{accuracy['agreement']:.1f}%"])
    if noise := [
        each["snr_db"]
        for each in accuracy["outputs"]
        if each["floor_db"] and each["snr_db"] is not None
    ]:
        rows.append(["Signal to noise, worst output", NOTHING, f"{min(noise):.1f} dB"])
    return rows


def _significant(value: float | None, digits: int = 3) -> str:
    return NOTHING if value is None else f"{value:.{digits}g}"
