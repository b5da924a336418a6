"""Reading the requests of mlflow's scoring server, without copying or padding their photos."""

import csv
import io
import json
from typing import Any

from paracap.data_shards.common.errors import UserError
from paracap.trainer.inference.serving import photo_column

_FORMS = ("inputs", "instances", "dataframe_records", "dataframe_split")
_EXAMPLE = '{"inputs": ["BASE64"], "params": {"beam": 5}}'


def read_json(body: bytes | bytearray) -> tuple[list[Any], dict[str, Any]]:
    """Return a request's photos and its params."""
    try:
        request = json.loads(body)
    except (ValueError, RecursionError) as error:
        place = f" at character {error.pos:,}" if isinstance(error, json.JSONDecodeError) else ""
        raise UserError(f"The request is not valid JSON{place}. Send {_EXAMPLE}") from None
    forms = [key for key in request if key != "params"] if isinstance(request, dict) else []
    if len(forms) != 1 or forms[0] not in _FORMS:
        raise UserError(
            f"The request must have one of the keys {', '.join(_FORMS)}, and no other but params. "
            f"Send {_EXAMPLE}"
        )
    if not isinstance(params := request.get("params") or {}, dict):
        raise UserError(f"The request's params must be an object. Send {_EXAMPLE}")
    content = request[forms[0]]
    if forms[0] == "dataframe_split":
        return _photos_of_table(content), params
    content = _photo_of(content)
    return [_photo_of(row) for row in (content if isinstance(content, list) else [content])], params


def read_csv(body: bytes | bytearray) -> tuple[list[Any], dict[str, Any]]:
    """Return the photos of a table with a header. It can have no params."""
    csv.field_size_limit(max(csv.field_size_limit(), len(body)))
    try:
        text = io.StringIO(body.decode("utf-8-sig"), newline="")
        columns, *rows = filter(None, csv.reader(text))
    except (ValueError, csv.Error):
        raise UserError("The request is no CSV table in UTF-8 with a header.") from None
    if "photo" not in columns:  # Or a table without a header would lose its first photo.
        raise UserError("The table's first line must name its columns, with one called photo.")
    return _photos_of_table({"columns": columns, "data": rows}), {}


def _photo_of(row: Any) -> Any:
    return row[photo_column(list(row))] if isinstance(row, dict) else row


def _photos_of_table(table: Any) -> list[Any]:
    match table:
        case {"data": [*rows]} if isinstance(columns := table.get("columns", [0]), list):
            place = columns.index(photo_column(columns))
        case _:
            raise UserError("The table must have a list of columns, and as its data one of rows.")
    rows = [row if isinstance(row, list) else [row] for row in rows]
    if any(len(row) != len(columns) for row in rows):
        raise UserError("The table must have a value for each of its columns in every row.")
    return [row[place] for row in rows]
