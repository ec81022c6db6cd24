"""`images.csv`: a row for each image."""

import csv
import io
import json
from typing import Any

from feint.runs import Result

# A spreadsheet runs a cell that starts with one of these. The apostrophe is here so that one added can be taken off.
_FORMULA_STARTS = tuple("=+-@'\t\r\n")


def images_csv(result: Result) -> str:
    rows = result.images
    if result.data["model"]["class_names"]:
        rows = [row | {f"{key}_name": result.class_name(row[key]) for key in ("label", "answer")} for row in rows]
    columns = list({column: None for row in rows for column in row})
    table = io.StringIO()
    writer = csv.writer(table)
    writer.writerow(map(_cell, columns))
    writer.writerows([_cell(row.get(column)) for column in columns] for row in rows)
    return table.getvalue()


def _cell(value: Any) -> Any:
    if isinstance(value, bool | list | dict):
        return json.dumps(value)
    if isinstance(value, str) and (value.startswith(_FORMULA_STARTS) or value.lstrip().startswith(_FORMULA_STARTS)):
        return f"'{value}"
    return value
